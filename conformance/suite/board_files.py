"""`export --board`: cases as C source, for a board that has no files. `printouts` reads what it prints."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from conformance.errors import InputError, NotExpressibleError
from conformance.files.atomic import write_bytes, write_text
from conformance.frameworks.schema import Framework
from conformance.reference.layer import Array
from conformance.runtimes.kernel import FOLDER, HEADER
from conformance.runtimes.kernel.layers import KernelLayer, gate_storage, kernel_layer
from conformance.suite.cases.layer import LayerCase

VECTORS = "conformance_vectors.h"
DEFAULT_BYTES = 224_000  # of test vectors, which leaves room for the code in 256 KB of flash
_BYTES_PER_CASE, _BYTES_PER_ARRAY = 160, 36  # besides the values: its entry in the table; a pointer and padding
_START = """\
/* Test vectors for main.c, with the weights in the convention {convention}. Written by `conformance export`. */
#include <math.h>
#include <stddef.h>

#include "{header}"

#ifndef CONFORMANCE_ALIGNED
#define CONFORMANCE_ALIGNED __attribute__((aligned(32)))
#endif
#define CONFORMANCE_LARGEST_SIZE {largest}

typedef struct {{
    const char *title;
    conformance_layer layer;
    int steps, rows;
    const float *x, *h, *c; /* [steps, rows, input_size], and the initial states as [rows, hidden_size] */
}} conformance_case;
"""


class _Vectors(NamedTuple):
    case: LayerCase
    layer: KernelLayer
    inputs: list[Array | None]  # X and the initial states

    @property
    def size(self) -> int:
        arrays = [array for array in (*self.layer.weights, *self.inputs) if array is not None]
        return _BYTES_PER_CASE + sum(4 * array.size + _BYTES_PER_ARRAY for array in arrays)


def write_board_files(
    folder: Path, cases: Sequence[LayerCase], framework: Framework, most_bytes: int | None
) -> tuple[int, int, int]:
    """Write the cases that the convention can express, as far as they fit.

    Return their number, their bytes, and how many did not fit.
    """
    chosen: list[_Vectors] = []
    size, left_out, refusal = 0, 0, "a board runs cases of one call of one layer"
    for case in cases:
        given = case.given()
        try:
            layer = kernel_layer(case.read_layers(given)[0], framework)
        except NotExpressibleError as error:
            refusal = str(error)
            continue
        vectors = _Vectors(case, layer, [given.get(name) for name in ("X", "initial_h", "initial_c")])
        if left_out or (most_bytes and size + vectors.size > most_bytes):
            left_out += 1
            continue
        chosen.append(vectors)
        size += vectors.size
    if not chosen:
        raise InputError(f"none of the selected cases can be exported: {refusal}")
    write_text(folder / VECTORS, _header(chosen, framework))
    for name in (HEADER, "main.c"):
        write_bytes(folder / name, (FOLDER / name).read_bytes())
    return len(chosen), size, left_out


def _header(chosen: Sequence[_Vectors], framework: Framework) -> str:
    largest = max(max(case.input_size, case.hidden_size) for case, _, _ in chosen)
    lines, table = [_START.format(convention=framework.name, header=HEADER, largest=largest)], []
    for number, (case, layer, inputs) in enumerate(chosen, 1):
        lines.append(f"/* {number}: {case.id} */")
        weights = [_declared(lines, f"case{number}_weights{at}", array) for at, array in enumerate(layer.weights)]
        fed = [_declared(lines, f"case{number}_{name}", array) for name, array in zip("xhc", inputs, strict=True)]
        lines.append(f"static const float *const case{number}_weights[] = {{{', '.join(weights)}}};\n")
        fields, storage = layer.fields, gate_storage(framework)[case.cell]
        functions = (
            f'{{"{name}", {_literal(alpha)}, {_literal(beta)}}}' for name, alpha, beta in fields["activations"]
        )
        # The title makes a printout stand alone: it says which case this is, and how many there are.
        table.append(
            f'    {{"of {len(chosen)} {case.digest} {storage.gates} {int(storage.update_keeps)}",\n'
            f"     {{{fields['cell']}, {case.input_size}, {case.hidden_size}, case{number}_weights, "
            f"{fields['is_plain']}, {{{', '.join(functions)}}}, {_literal(fields['clip'])}, {fields['coupled']}}},\n"
            f"     {case.steps}, {case.batch}, {', '.join(fed)}}},"
        )
    return "\n".join([*lines, "static const conformance_case conformance_cases[] = {", *table, "};", ""])


def _declared(lines: list[str], name: str, array: Array | None) -> str:
    """Add an array's definition to the lines, and return the expression for it."""
    if array is None:
        return "NULL"
    values = textwrap.indent(
        textwrap.fill(", ".join(map(_literal, array.ravel())), 116, break_on_hyphens=False), "    "
    )
    lines.append(f"CONFORMANCE_ALIGNED static const float {name}[] = {{\n{values}}};")
    return name


def _literal(value: float) -> str:
    """Return the shortest C constant that is exactly this float."""
    text = str(np.float32(value))
    return {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}.get(text, f"{text}f")
