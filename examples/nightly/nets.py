"""A keyword spotter: a convolution, a GRU and a dense layer."""

from torch import nn


class Kws(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv1d(40, 16, kernel_size=3)
        self.gru = nn.GRU(16, 24, batch_first=True)
        self.head = nn.Linear(24, 10)

    def forward(self, mel):
        steps, _ = self.gru(self.conv(mel).relu().transpose(1, 2))
        return self.head(steps.mean(dim=1))
