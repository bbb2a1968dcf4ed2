"""The GRU that torch lacks: ONNX's default, with the reset gate applied before the recurrent product."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear


class ResetBeforeGRU(nn.Module):
    """A reset-before GRU, whose parameters are named and ordered (r, z, n) as in `nn.GRU`. Tensors are time first."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        direction: str = "forward",
        any_length: bool = False,
    ) -> None:
        """With `any_length`, the loop is scripted. A trace would unroll it at the example's length."""
        super().__init__()
        self.hidden_size, self.num_layers, self.any_length = hidden_size, num_layers, any_length
        self.passes = [("", direction == "reverse")]
        if direction == "bidirectional":
            self.passes.append(("_reverse", True))
        rows, bound = 3 * hidden_size, hidden_size**-0.5
        for depth in range(num_layers):
            width = len(self.passes) * hidden_size if depth else input_size
            shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, width), "weight_hh": (rows, hidden_size)}
            if bias:
                shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
            for suffix, _ in self.passes:
                for name, shape in shapes.items():
                    parameter = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
                    self.register_parameter(f"{name}_l{depth}{suffix}", parameter)

    def forward(self, x: Tensor, h: Tensor | None = None, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        finals: list[Tensor] = []
        for depth in range(self.num_layers):
            outputs = []
            for suffix, backward in self.passes:
                start = x.new_zeros(x.shape[1], self.hidden_size) if h is None else h[len(finals)]
                output, final = self._pass(x, start, lengths, f"_l{depth}{suffix}", backward)
                outputs.append(output)
                finals.append(final)
            x = torch.cat(outputs, dim=2)
        return x, torch.stack(finals)

    def _pass(self, x: Tensor, h: Tensor, lengths: Tensor | None, suffix: str, backward: bool) -> tuple[Tensor, Tensor]:
        R, Rb = getattr(self, f"weight_hh{suffix}"), getattr(self, f"bias_hh{suffix}", None)
        products = linear(x, getattr(self, f"weight_ih{suffix}"), getattr(self, f"bias_ih{suffix}", None))
        if Rb is not None:
            products = products + Rb
        if lengths is None:
            live = torch.ones_like(x[:, :, :1]) > 0
        else:
            live = (torch.arange(x.shape[0], device=x.device)[:, None] < lengths.to(x.device).long())[:, :, None]
        if backward:
            products, live = products.flip(0), live.flip(0)
        size, loop = self.hidden_size, self._loop
        if self.any_length and torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
            loop = torch.jit.script(loop)
        y, h = loop(products, live, h, R[: 2 * size], R[2 * size :], size)
        y = torch.where(live, y, torch.zeros_like(y))
        return y.flip(0) if backward else y, h

    @staticmethod
    def _loop(products: Tensor, live: Tensor, h: Tensor, Rg: Tensor, Rn: Tensor, size: int) -> tuple[Tensor, Tensor]:
        states = []
        for t in range(products.size(0)):
            x = products[t]
            gates = torch.sigmoid(x[:, : 2 * size] + linear(h, Rg))
            r, z = gates[:, :size], gates[:, size:]
            n = torch.tanh(x[:, 2 * size :] + linear(r * h, Rn))
            h = torch.where(live[t], (1 - z) * n + z * h, h)
            states.append(h)
        return torch.stack(states), h
