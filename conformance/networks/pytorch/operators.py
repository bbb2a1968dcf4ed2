"""Linear attention and the causal convolution as torch modules. They share no code with the reference."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from conformance.networks.operator_node import PAST, OperatorNode


class OperatorModule(nn.Module):
    """Takes and returns its node's tensors, and computes in the type of the state."""

    def __init__(self, node: OperatorNode) -> None:
        super().__init__()
        self.node, self.attributes, self.inner_type = node, node.attributes, getattr(torch, node.state_dtype)
        for name, tensor in node.weights.items():
            self.register_buffer(name, torch.tensor(tensor).to(self.inner_type))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        cast = (tensor.to(self.inner_type) if tensor.is_floating_point() else tensor for tensor in inputs)
        given = dict(zip(self.node.example, cast, strict=True)) | dict(self.named_buffers())
        results = _COMPUTED[self.node.operator](self, given)[: len(self.node.outputs)]
        return tuple(result.to(inputs[0].dtype) for result in results)

    def linear_attention(self, given: dict[str, Tensor]) -> list[Tensor]:
        key_heads = self.attributes["kv_num_heads"]
        heads = self.attributes.get("v_num_heads", key_heads)
        counts = {"query": self.attributes["q_num_heads"], "key": key_heads, "value": heads, "decay": heads}
        tokens = {
            name: tensor.reshape(*tensor.shape[:2], counts[name], -1) if name in counts else tensor
            for name, tensor in given.items()
            if name != PAST
        }
        output, states = self._recurrence(tokens, given.get(PAST))
        return [output.flatten(2), states[-1], *([torch.stack(states, 1)] if "states" in self.node.outputs else [])]

    def delta_net(self, given: dict[str, Tensor]) -> list[Tensor]:
        tokens = {name: tensor for name, tensor in given.items() if name in ("query", "key", "value", "decay", "beta")}
        if "decay" in tokens and tokens["decay"].dim() < tokens["key"].dim():
            tokens["decay"] = tokens["decay"].unsqueeze(-1)
        if gate := self.attributes.get("gate_activation"):
            speed = given["a_log"].exp().unsqueeze(-1)
            raw = tokens["decay"] + given["dt_bias"].reshape(len(speed), -1)
            tokens["decay"] = -speed * functional.softplus(raw) if gate == "softplus" else -5 * (speed * raw).sigmoid()
            tokens["beta"] = tokens["beta"].sigmoid()
            for name in ("query", "key"):
                squares = tokens[name].square().sum(-1, keepdim=True)
                tokens[name] = tokens[name] * torch.rsqrt(squares + (1e-12 if gate == "softplus" else 1e-6))
        past = given[PAST].mT if PAST in given else None
        if "cu_seqlens" not in given:
            output, states = self._recurrence(tokens, past)
            return [output, states[-1].mT]
        outputs, finals = [], []
        for at, (start, end) in enumerate(pairwise(given["cu_seqlens"].tolist())):
            sample = {name: tensor[None, start:end] for name, tensor in tokens.items()}
            output, states = self._recurrence(sample, None if past is None else past[at : at + 1])
            outputs.append(output[0])
            finals.append(states[-1].mT)
        return [torch.cat(outputs), torch.cat(finals)]

    def _recurrence(self, tokens: dict[str, Tensor], state: Tensor | None) -> tuple[Tensor, list[Tensor]]:
        """Return the outputs, and each state that is wanted. Tokens are [batch, steps, heads, size]."""
        batch, steps, heads, value_size = map(int, tokens["value"].shape)
        key_size = int(tokens["key"].shape[3])
        query, key = (
            tensor.repeat_interleave(heads // int(tensor.shape[2]), 2) if tensor.shape[2] < heads else tensor
            for tensor in (tokens["query"], tokens["key"])
        )
        query = query.reshape(batch, steps, heads, -1, key_size) * self.attributes.get("scale", key_size**-0.5)
        if state is None:
            state = key.new_zeros(batch, heads, key_size, value_size)
        outputs, states = [], []
        for step in range(steps):
            update = tokens["value"][:, step, :, None]
            if "decay" in tokens:
                state = state * tokens["decay"][:, step, :, :, None].exp()
            if "beta" in tokens:
                update = tokens["beta"][:, step, :, None, None] * (update - key[:, step, :, None] @ state)
            state = state + key[:, step, :, :, None] * update
            outputs.append(query[:, step] @ state)
            if "states" in self.node.outputs:
                states.append(state)
        return torch.stack(outputs, 1).flatten(2, 3), states or [state]

    def causal_conv(self, given: dict[str, Tensor]) -> list[Tensor]:
        def swapped(tensor: Tensor) -> Tensor:
            return tensor.transpose(1, 2) if self.attributes.get("channels_last") else tensor

        samples, dilation = swapped(given["input"]), self.attributes.get("dilation", 1)
        channels, _, taps = self.node.weights["weight"].shape
        past = swapped(given[PAST]) if PAST in given else samples.new_zeros(*samples.shape[:2], (taps - 1) * dilation)
        padded = torch.cat([past, samples], 2)
        output = functional.conv1d(padded, given["weight"], given.get("bias"), dilation=dilation, groups=channels)
        if "activation" in self.attributes:
            output = functional.silu(output)
        return [swapped(output), swapped(padded[:, :, int(samples.shape[2]) :])]


_COMPUTED = {
    "LinearAttention": OperatorModule.linear_attention,
    "GatedDeltaNet": OperatorModule.delta_net,
    "CausalConvWithState": OperatorModule.causal_conv,
}
