"""A framework's arrays as layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from conformance.errors import InputError
from conformance.frameworks.chains.keras_config import keras_outline
from conformance.frameworks.chains.outline import OutlineStage, activation_named, position_in, runs
from conformance.frameworks.finding import keys as naming
from conformance.frameworks.finding.discovery import FormFit, FoundCell
from conformance.frameworks.finding.flat_buffer import KnownSizes
from conformance.frameworks.finding.locating import find_cells
from conformance.frameworks.finding.spelling import pairing
from conformance.frameworks.finding.stacking import StoredLayer, both_directions, feeds, only_chain, paired
from conformance.frameworks.presets import framework_with_layout
from conformance.frameworks.schema import CellForm, Framework
from conformance.frameworks.slots import read_slots
from conformance.reference.activations import Activation
from conformance.reference.layer import DEFAULT_ACTIVATIONS, Array, Cell, Layer
from conformance.wording import listed

RESET_KEY = "linear_before_reset"  # ONNX's attribute, which travels with W, R and B as a scalar
_MOST_DESCRIBED = 8


@dataclass(frozen=True, eq=False)
class UnpackedLayers:
    """The recurrent layers that were found among a file's arrays."""

    layers: list[Layer]
    names: list[str]
    unused: list[str]
    batch_first: bool
    stacks: list[list[int]] = field(default_factory=list)  # runs of layers, each of which feeds the next
    notes: list[str] = field(default_factory=list)  # what was assumed, or is not represented; for the user
    pieces: list[StoredLayer] = field(default_factory=list)  # where each layer is stored
    outline: list[OutlineStage] = field(default_factory=list)  # empty where the file does not state its model


def unpack(
    arrays: Mapping[str, Array],
    convention: str | Framework,
    *,
    cell: Cell | None = None,
    hidden_size: int | None = None,
    input_size: int | None = None,
    layers: int | None = None,
    bidirectional: bool | None = None,
    metadata: Mapping[str, Any] | None = None,
    modules: Sequence[str] = (),
    keys: Sequence[str] = (),
    reset_after: bool | None = None,
    activations: Sequence[Activation | str] = (),
) -> UnpackedLayers:
    """Return the recurrent layers that a framework's arrays hold.

    Options are needed only where names and shapes leave a doubt; where they do not, they are checked.

    `modules` are parts of keys. They choose layers and, if there are several, say that these feed each other in turn.
    `keys` pair one cell's arrays each, as in "W=a,R=b". `activations` are those of one direction, in ONNX's order.
    """
    framework = framework_with_layout(convention)
    if cell is not None and cell not in DEFAULT_ACTIVATIONS:
        raise InputError(f"unknown cell {cell!r}; expected rnn, gru or lstm")
    if not any(form.slots for form in framework.forms_of(cell)):
        raise InputError(f"the {framework.name} convention has no {str(cell).upper()}")
    known = KnownSizes(hidden_size, input_size, layers, bidirectional)
    if any(size is not None and size < 1 for size in known[:3]):
        raise InputError("sizes and the number of layers must be at least 1")
    reader = _Reader(framework, arrays, metadata or {}, reset_after, activations)
    pieces = [piece for module in modules or [""] for piece in reader.pieces(module, cell, known, keys)]
    if len(modules) > 1:
        pieces = [replace(piece, module="") for piece in pieces]
    stacks = [[0]]
    for index, (lower, upper) in enumerate(pairwise(pieces), 1):
        if lower.module != upper.module or not feeds(lower.layer, upper.layer):
            stacks.append([])
        stacks[-1].append(index)
    _check(pieces, stacks, known)
    is_unnumbered = framework.naming in ("keras", "paths") and not reader.outline
    if is_unnumbered and len(stacks) < len(pieces):
        reader.notes.append("Layers whose sizes allow it are taken to feed each other, with nothing between them.")
    used = {key for piece in pieces for key in piece.keys}
    return UnpackedLayers(
        [piece.layer for piece in pieces],
        [piece.name or piece.layer.cell for piece in pieces],
        [key for key in arrays if key not in used],
        framework.batch_first and not any(stage.time_major for stage in reader.outline),
        stacks,
        list(dict.fromkeys(reader.notes)),
        pieces,
        reader.outline,
    )


def described(layer: Layer) -> str:
    direction = "" if layer.direction == "forward" else f"{layer.direction} "
    return f"{direction}{layer.cell.upper()}, input size {layer.input_size}, hidden size {layer.hidden_size}"


class _Reader:
    def __init__(
        self,
        framework: Framework,
        arrays: Mapping[str, Array],
        metadata: Mapping[str, Any],
        reset_after: bool | None,
        activations: Sequence[Activation | str],
    ) -> None:
        self.framework, self.arrays, self.reset_after = framework, arrays, reset_after
        slope = framework.hard_sigmoid_slope
        self.activations = tuple(
            activation_named(function.strip(), slope) if isinstance(function, str) else function
            for function in activations
        )
        self.saved_by = str(metadata.get("keras_version", ""))
        configured = keras_outline(metadata.get("keras_config"), arrays, self.saved_by)
        self.outline: list[OutlineStage] = metadata.get("outline") or configured
        if not any(stage.kind == "cell" for stage in self.outline):  # as in a subclassed model
            self.outline = []
        self.runs = runs(self.outline)
        self.notes: list[str] = []

    def pieces(self, module: str, cell: Cell | None, known: KnownSizes, told: Sequence[str]) -> list[StoredLayer]:
        chosen = self.arrays
        if module:
            chosen = {key: self.arrays[key] for key in naming.chosen_by(module, self.arrays)}
            if not chosen:
                raise InputError(f"no key has the part {module!r}; the keys are {listed(list(self.arrays), 12)}")
        found = find_cells(self.framework, chosen, cell, known, told)
        positions = [position_in(self.outline, match) for match in found]
        stated = [self.outline[at].cell for at in self.runs]
        if naming.is_positional(chosen) and stated == [match.cell for match in found]:
            positions = list(self.runs)
        if None in positions:
            return self._in_guessed_order(found, positions, known)
        entries = sorted(zip(found, positions, strict=True), key=lambda entry: entry[1] or 0)
        return paired([self._piece(*entry) for entry in entries], known.bidirectional, known.layers)

    def _in_guessed_order(
        self, found: list[FoundCell], positions: list[int | None], known: KnownSizes
    ) -> list[StoredLayer]:
        entries = list(zip(found, positions, strict=True))
        paths = [match.path for match in found]
        may_be_sorted = paths == sorted(paths)
        if may_be_sorted:
            entries.sort(key=lambda entry: naming.natural(entry[0].name))
        pieces = paired([self._piece(*entry) for entry in entries], known.bidirectional, known.layers)
        if may_be_sorted and len({piece.module for piece in pieces}) > 1:
            chain = only_chain(pieces)
            if chain is None:
                return pieces
            pieces = chain
        if self.framework.naming != "keras" or naming.is_positional(self.arrays):
            return pieces
        if self.outline:  # something stands between them, or they would have been found in it
            return [replace(piece, module=piece.name) for piece in pieces]
        return self._apart_where_interrupted(pieces)

    def _apart_where_interrupted(self, pieces: list[StoredLayer]) -> list[StoredLayer]:
        """Return the layers in separate stacks wherever other weights stand between them.

        Keras names layers by class, whatever their role. Where the file keeps their order, others show between.
        """
        order = [] if naming.is_sorted(self.arrays) else list(self.arrays)
        recurrent = {key for piece in pieces for key in piece.keys}
        others_before, count = {}, 0
        for key in order:
            others_before[key] = count
            if key not in recurrent:
                count += 1
        return [replace(piece, module=str(others_before.get(piece.keys[0], 0))) for piece in pieces]

    def _piece(self, found: FoundCell, position: int | None) -> StoredLayer:
        stage = None if position is None else self.outline[position]
        flags = [key for key in self.arrays if naming.slashed(key) == f"{found.path}/{RESET_KEY}".lstrip("/")]
        fit = self._choose(found, self._stated_reset(flags, stage))
        layer, *backward = (read_slots(self.framework, fit.form, arrays, fit.sizes) for arrays in fit.arrays)
        if backward:
            layer = both_directions(layer, backward[0])
        layer = self._with_activations(layer, found, stage, fit.form)
        self._note_form(found, fit, layer)
        keys = [*fit.keys, *flags, *found.second_names]
        piece = StoredLayer(layer, found.name, found.module, found.backward, keys, (fit,), found.second_names)
        if stage is None or position is None:
            if found.backward is None and self.framework.naming == "axis":
                return replace(piece, backward=False)
            return piece
        name = stage.name or found.name
        if stage.go_backwards:
            layer = replace(layer, direction="reverse")
            self.notes.append(
                f"{name} has go_backwards=True: Keras leaves its output reversed in time, and ONNX does not."
            )
        if stage.merge_mode != "concat":
            self.notes.append(f"{name} has merge_mode={stage.merge_mode!r}, which is not in its weights.")
        module = str(self.runs[position])
        return replace(piece, layer=layer, name=name, module=module, backward=bool(stage.backward), stage=position)

    def _stated_reset(self, flags: list[str], stage: OutlineStage | None) -> bool | None:
        if self.reset_after is not None:
            return self.reset_after
        if flags:
            return bool(self.arrays[flags[0]].any())
        return stage.reset_after if stage else None

    def _choose(self, found: FoundCell, reset_after: bool | None) -> FormFit:
        if found.cell != "gru" or reset_after is None:
            if len({fit.form.reset_after for fit in found.fits}) > 1:
                place = "after" if found.fits[0].form.reset_after else "before"
                self.notes.append(
                    "The weights do not say whether the reset gate is applied before or after the recurrent "
                    f"product; {place} is assumed (see --reset)."
                )
            return found.fits[0]
        for fit in found.fits:
            if fit.form.reset_after == reset_after:
                return fit
        raise InputError(
            f"these are not the arrays of a {self.framework.title} GRU that resets "
            f"{'after' if reset_after else 'before'} the recurrent product"
        )

    def _note_form(self, found: FoundCell, fit: FormFit, layer: Layer) -> None:
        if found.is_guessed:
            self.notes.append(
                f"The arrays' roles were guessed from their names and shapes: {pairing(fit).replace(',', ', ')} "
                "(see --keys)."
            )
        if fit.form.forget_is_chosen:
            constant = fit.form.forget_constant
            self.notes.append(f"The arrays do not record the forget bias; {constant:g} assumed (see --forget-bias).")
        if layer.P is not None and fit.form.peephole_remark:
            self.notes.append(fit.form.peephole_remark)

    def _with_activations(self, layer: Layer, found: FoundCell, stage: OutlineStage | None, form: CellForm) -> Layer:
        functions = self.activations or self._stated_activations(found, stage)
        defaults = DEFAULT_ACTIVATIONS[layer.cell]
        if not functions:
            if self.framework.lets_choose(layer.cell) and not form.is_fused:
                names = " and ".join(dict.fromkeys(map(str, form.functions)))
                self.notes.append(f"The arrays do not record activations; {names} assumed (see --activations).")
            return layer
        if len(functions) != len(defaults):
            raise InputError(f"a {layer.cell.upper()} takes {len(defaults)} activation(s), found {len(functions)}")
        return replace(layer, activations=() if functions == defaults else functions * layer.directions)

    def _stated_activations(self, found: FoundCell, stage: OutlineStage | None) -> tuple[Activation, ...]:
        alike = [stage] if stage else [self.outline[at] for at in self.runs if self.outline[at].cell == found.cell]
        if not alike:
            return ()
        if stage is None and (
            len({cell_stage.functions for cell_stage in alike}) > 1
            or any(cell_stage.go_backwards for cell_stage in alike)
        ):
            raise InputError(
                f"cannot tell which configured layer {found.path} is, and they differ; load the model in Keras and "
                "save it again"
            )
        slope = self.framework.hard_sigmoid_slope
        other_major = self.saved_by[:1] == ("2" if self.framework.name == "keras" else "3")
        if other_major and "hard_sigmoid" in alike[0].functions:
            self.notes.append(
                f"Keras {self.saved_by} saved this file, but hard_sigmoid is read as {self.framework.title} has it, "
                f"with slope {slope or 0.2:.4g}. The slope is 0.2 in keras2 and 1/6 in keras."
            )
        return alike[0].activations(slope)


def _check(pieces: list[StoredLayer], stacks: list[list[int]], known: KnownSizes) -> None:
    found = "; ".join(f"{piece.name or 'one layer'}: {described(piece.layer)}" for piece in pieces[:_MOST_DESCRIBED])
    agreements = {
        f"hidden size {known.hidden}": known.hidden in (None, *(piece.layer.hidden_size for piece in pieces)),
        f"input size {known.input}": known.input in (None, *(pieces[stack[0]].layer.input_size for stack in stacks)),
        f"{known.layers} layer(s)": known.layers in (None, len(pieces)),
        "two directions": not known.bidirectional or any(piece.layer.directions == 2 for piece in pieces),
        "one direction": known.bidirectional is not False or any(piece.layer.directions == 1 for piece in pieces),
    }
    for expected, agrees in agreements.items():
        if not agrees:
            raise InputError(f"expected {expected}, found {found}")
