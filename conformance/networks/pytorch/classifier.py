"""A recurrent layer with a sigmoid head, and its training loop."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from conformance.networks.pytorch.recurrent import to_numpy, to_torch, torch_layers
from conformance.reference.layer import Array, Layer, Tensors


class Classifier(nn.Module):
    def __init__(self, layers: Sequence[Layer], parameters: Tensors, dtype: str) -> None:
        super().__init__()
        self.core, self.head = torch_layers(layers), nn.Linear(layers[-1].output_size, 1).double()
        self.head.load_state_dict({name: to_torch(parameters[f"head.{name}"]) for name in ("weight", "bias")})
        self.to(getattr(torch, dtype))

    def advance(self, x: Tensor, state: Any) -> tuple[Tensor, Any]:
        y, state = self.core(x, state)
        return torch.sigmoid(self.head(y[-1])), state

    def forward(self, *inputs: Tensor) -> tuple[Tensor]:
        return (self.advance(inputs[0], None)[0],)


def train(model: Any, X: Array, target: Array, rate: float, updates: int) -> Iterator[tuple[Array, Tensors]]:
    """Yield, for each update, the loss before it and the parameters after it."""
    x, wanted = (to_torch(array).to(model.head.weight) for array in (X, target))
    state = None
    for _ in range(updates):
        model.train().zero_grad()
        prediction, state = model.advance(x, state)
        state = tuple(part.detach() for part in state) if isinstance(state, tuple) else state.detach()
        loss = nn.functional.mse_loss(prediction, wanted)
        loss.backward()  # type: ignore[no-untyped-call]
        with torch.no_grad():  # torch.optim would import the compiler, which takes longer than the training
            for parameter in model.parameters():
                parameter.add_(parameter.grad, alpha=-rate)
        yield to_numpy(loss), {name.removeprefix("core."): to_numpy(t).copy() for name, t in model.named_parameters()}


def predict(model: Any, X: Array) -> Array:
    with torch.no_grad():
        return to_numpy(model.eval()(to_torch(X).to(model.head.weight))[0])
