"""A team's modules. The tests copy this file into each project."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence


class Kws(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.gru, self.head = nn.Conv1d(6, 5, 3), nn.GRU(5, 8, batch_first=True), nn.Linear(8, 4)

    def forward(self, mel):
        steps, _ = self.gru(self.conv(mel).relu().transpose(1, 2))
        return self.head(steps[:, -1])


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.lstm = nn.Embedding(20, 5), nn.LSTM(5, 6, batch_first=True, bidirectional=True)
        self.head = nn.Linear(12, 3)

    def forward(self, tokens, lengths):
        packed = pack_padded_sequence(self.words(tokens), lengths, batch_first=True, enforce_sorted=False)
        return self.head(pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0])


class Vad(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(4, 6), nn.Linear(6, 1)

    def forward(self, frame, state):
        steps, state = self.gru(frame.float()[None], state + torch.zeros(1))
        return self.head(steps[0]).sigmoid(), state
