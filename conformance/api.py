"""The Python interface. The package exports these names, and imports this module when one is first used."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from conformance.attribution.limits import Listener, SearchLimits, within
from conformance.diagnosis.modes import answer
from conformance.diagnosis.result import DiagnoseResult, accepted_verdicts
from conformance.diagnosis.versions import versions_for
from conformance.errors import InputError
from conformance.reference.layer import Array, Cell
from conformance.reports.diagnosis import report

if TYPE_CHECKING:
    import onnx
    import torch

FilePath: TypeAlias = str | os.PathLike[str]
ArraysOrFile: TypeAlias = "FilePath | Mapping[Any, Any] | Sequence[Any] | Array | torch.Tensor"


class Result(DiagnoseResult):
    """What `diagnose` returns. As a string it is the report that the command prints."""

    def __str__(self) -> str:
        return report(self)


def diagnose(
    model: "ArraysOrFile | onnx.ModelProto | torch.nn.Module",
    inputs: "ArraysOrFile | None" = None,
    outputs: "ArraysOrFile | None" = None,
    *,
    fix: FilePath | None = None,
    against: "ArraysOrFile | None" = None,
    convention: FilePath | None = None,
    save_convention: FilePath | None = None,
    runtime: str | Sequence[str] | None = None,
    provider: str | Sequence[str] | None = None,
    stream: bool = False,
    carry: str | Sequence[str] | Mapping[str, str] = (),
    sizes: Mapping[str, int | Sequence[int]] | None = None,
    seed: int = 0,
    cell: Cell | None = None,
    hidden_size: int | None = None,
    input_size: int | None = None,
    layers: int | None = None,
    bidirectional: bool | None = None,
    modules: Sequence[str] = (),
    keys: str | Sequence[str] = (),
    forget_bias: float | None = None,
    reset_after: bool | None = None,
    activations: Sequence[str] = (),
    batch_first: bool | None = None,
    raw_dtype: str | None = None,
    accept: str | Sequence[str] = (),
    tolerance: float | None = None,
    seconds: float | None = None,
    thorough: bool = False,
    on_difference: Listener | None = None,
) -> Result:
    """Name the cause of a difference. Wherever a file will do, so will arrays: a dict, a list or a single one.

    An ONNX `model` is held against the `outputs` that another implementation gave for `inputs`, or `against` the
    weights in `convention` that it was made from; `fix` then writes a repaired model. With neither, it is run on
    `runtime` and `provider`, and missing inputs are made up from `sizes` and `seed`. Each may be a list, and `runtime`
    may be "all"; `fix` then writes a model with the same meaning that they compute correctly.

    With `stream`, the arrays have one more leading axis, the calls, and `carry` maps state outputs to state inputs.

    `model` may also be weights, a torch module or a Keras model. `convention`, a preset or a TOML file, and the options
    from `cell` on say what weights do not; `save_convention` writes the one that was found.

    The result `conforms` if its verdict is `match`, or with `accept="precision"` that verdict too. With a
    `tolerance`, it also does if no cause is named and the largest error is within that; the verdict keeps its name.

    The search for a cause stops after `seconds`, and `thorough` lets it do more work than usual. `on_difference` is
    called with the first difference that is found, before that search.
    """
    accepted = accepted_verdicts(accept)
    if tolerance is not None and not 0 <= tolerance < float("inf"):
        raise InputError(f"--tolerance is the largest error to accept, such as 1e-3; found {tolerance}")
    search_limits = SearchLimits(seconds, thorough, on_difference)
    if isinstance(modules, str):
        modules = [modules]
    options = _given(
        inputs=inputs,
        outputs=outputs,
        fix=None if fix is None else Path(fix),
        against=against,
        convention=os.fspath(convention) if convention else None,
        save_convention=None if save_convention is None else Path(save_convention),
        runtime=_names(runtime),
        provider=_names(provider),
        stream=stream or None,
        carry=carry or None,
        sizes=sizes or None,
        seed=seed,
        batch_first=batch_first,
        raw_dtype=raw_dtype,
    )
    unpacking = _given(
        cell=cell,
        hidden_size=hidden_size,
        input_size=input_size,
        layers=layers,
        bidirectional=bidirectional,
        modules=modules or None,
        keys=_names(keys),
        forget_bias=forget_bias,
        reset_after=reset_after,
        activations=activations or None,
    )
    with within(search_limits):
        result = Result(**vars(answer(model, options, unpacking)))
    versions = versions_for([row.runtime for row in result.runtimes] or _names(runtime) or ())
    diagnosis = result.diagnosis.noting(*search_limits.notes())
    return replace(result, accepted=accepted, accepted_error=tolerance, diagnosis=diagnosis, versions=versions)


def _names(names: str | Sequence[str] | None) -> list[str] | None:
    if not names:
        return None
    return [names] if isinstance(names, str) else list(names)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def assert_conforms(
    torch_module: "torch.nn.Module",
    example_inputs: Any,
    onnx_model: "FilePath | onnx.ModelProto | None" = None,
    *,
    seconds: float | None = None,
) -> None:
    """Fail, with the diagnosis as the message, unless the ONNX model computes what the module does in eval mode.

    `example_inputs` is a tensor, a tuple of arguments or a dict of keyword arguments. With no model, one is exported.
    The model also has to be right for random, small and padded inputs, at other values of its dynamic sizes, and to run
    on onnxruntime. `seconds` bounds the search for the cause of a failure.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    from conformance.diagnosis.substitution import fault_of

    fault = fault_of(torch_module, example_inputs, onnx_model, partial(diagnose, seconds=seconds))
    if fault:
        raise AssertionError(f"the ONNX model does not conform to the torch module\n{fault}")
