"""Finding each trained tensor of a source in a model, and each of the model's in the source."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from conformance.attribution import doubts
from conformance.attribution.doubts import Doubt
from conformance.attribution.evidence import Evidence, combined
from conformance.attribution.verdicts import Divergence
from conformance.diagnosis.against import tensor_forms
from conformance.diagnosis.against.named_tensors import NamedTensor, namesakes
from conformance.diagnosis.against.order import doubts_of_order
from conformance.diagnosis.against.tensor_forms import TensorForm, holds, orders, plain
from conformance.frameworks.finding.keys import is_numbered_before
from conformance.reference.layer import Array
from conformance.reference.tolerance import PRECISIONS, errors
from conformance.wording import counted, listed

_ADDED = ("bias", "mean")
_MOST_FAULTS_SHOWN = 6
_TOO_FEW_TO_RANK = 3  # values, which are often in the same order by chance


@dataclass(frozen=True)
class TensorAccount:
    """What is wrong, or in doubt, about the tensors that are not recurrent weights."""

    faults: Sequence[Divergence] = ()
    doubts: Sequence[Doubt] = ()
    notes: Sequence[str] = ()
    arithmetic: str | None = None  # a coarser type that some were rounded to on their way

    def added_to(self, found: Evidence) -> Evidence:
        """Return the evidence on the whole model, given that on its recurrent layers. A fault has no error size."""
        # The first fault is shown as the place, unless the recurrent layers have one.
        rest = self.faults[1:] if found.is_reproduced or found.is_excused else self.faults
        others = [f"Also wrong: {fault}." for fault in rest]
        if len(others) > _MOST_FAULTS_SHOWN:
            others[_MOST_FAULTS_SHOWN:] = [f"And {counted(len(others) - _MOST_FAULTS_SHOWN, 'more tensor')}."]
        if self.faults:
            found = combined([found, Evidence(place=self.faults[0])])
        elif found.is_reproduced:
            found = replace(found, arithmetic=found.arithmetic or self.arithmetic)
        return found.doubting(*self.doubts).noting(*others, *self.notes)


def account_for(constants: Sequence[NamedTensor], source: Sequence[NamedTensor]) -> TensorAccount:
    """Return how a model's constants differ from the tensors of its source."""
    with np.errstate(all="ignore"):
        return _Ledger(constants, source).account()


class _Ledger:
    def __init__(self, constants: Sequence[NamedTensor], source: Sequence[NamedTensor]) -> None:
        self.constants, self.source = constants, source
        self.named = {constant: self._namesakes(constant) for constant in constants}
        self.held: dict[NamedTensor, list[TensorForm]] = defaultdict(list)  # by each constant
        self.found: set[NamedTensor] = set()  # of the source
        self.arithmetic: str | None = None
        self._find_as_they_are()
        self._find_folded()
        self._find_in_pieces()

    def _namesakes(self, constant: NamedTensor) -> list[NamedTensor]:
        alike = [tensor for tensor in self.source if orders(plain(tensor), constant)]
        return next(filter(None, (namesakes(path, alike) for path in constant.paths)), [])

    def _may_hold(self, constant: NamedTensor, form: TensorForm) -> bool:
        named = self.named[constant]
        return not named or any(part in named for part in form.parts)

    def _enter(self, constant: NamedTensor, held: Iterable[TensorForm]) -> None:
        for form in held:
            self.held[constant].append(form)
            self.found.update(form.parts)

    def _find_as_they_are(self) -> None:
        for constant in sorted(self.constants, key=lambda constant: not self.named[constant]):
            equal = self._equal_to(constant)
            allowed = [form for form in equal if self._may_hold(constant, form)]
            if allowed and _is_uniform(constant.values):
                # Untrained layers are all alike, so each needs a use of its own. Other equal tensors are tied.
                equal = [next((form for form in (*allowed, *equal) if form.parts[0] not in self.found), allowed[0])]
            self._enter(constant, equal if allowed else [])

    def _equal_to(self, constant: NamedTensor) -> list[TensorForm]:
        candidates = [plain(tensor) for tensor in self.source if not _is_misused(tensor, constant)]
        if equal := [form for form in candidates if holds(constant, form)]:
            return equal
        for name in ("float16", "bfloat16"):
            if not constant.is_trained or not _fits_in(constant.values, PRECISIONS[name].bits):
                continue
            if equal := [form for form in candidates if holds(constant, form, PRECISIONS[name])]:
                self.arithmetic = f"{name} weights"
                return equal
        return []

    def _find_folded(self) -> None:
        normalisers = tensor_forms.normalisers(self.source)
        for roles in normalisers:
            both = [roles[role] for role in ("var", "std") if role in roles]
            if len(both) == 2 and self.found.intersection(both) and tensor_forms.is_square_of(*both):
                self.found.update(both)
        for roles in [roles for roles in normalisers if not self.found.issuperset(roles.values())]:
            for constant in self.constants:
                folds = tensor_forms.folds(roles, self.source, constant)
                held = [form for form in folds if self._may_hold(constant, form) and holds(constant, form)]
                self._enter(constant, held)

    def _find_in_pieces(self) -> None:
        left = [constant for constant in self.constants if not self.held[constant] and not self.named[constant]]
        for tensor in [tensor for tensor in self.source if tensor not in self.found]:
            held = [(user, form) for user in left for form in tensor_forms.pieces(tensor, user) if holds(user, form)]
            for count in {form.piece[1] for _, form in held}:
                cut = [(user, form) for user, form in held if form.piece[1] == count]
                if list(dict.fromkeys(form.piece[0] for _, form in cut)) == list(range(count)):
                    for user, form in cut:
                        self._enter(user, [form])

    def account(self) -> TensorAccount:
        missing = [tensor for tensor in self.source if tensor.is_trained and tensor not in self.found]
        strangers = [constant for constant in self.constants if not self.held[constant]]
        faults, doubted = [], self._doubts_of_order() + self._doubts_of_folds()
        pairs = self._counterparts(strangers, missing)
        for constant, tensor in pairs.items():
            if not tensor.is_asked:
                continue
            if doubt := self._doubt_of_difference(constant, tensor, strangers):
                doubted.append(doubt)
            else:
                faults.append(self._difference(constant, tensor))

        missing = [tensor for tensor in missing if tensor not in pairs.values() and not _changes_nothing(tensor)]
        strangers = [constant for constant in strangers if constant.is_trained and constant not in pairs]
        if asked := _names(tensor for tensor in missing if tensor.is_asked):
            doubted.append(doubts.not_in_the_model(asked))
        if asked := _names(constant for constant in strangers if constant.is_asked):
            doubted.append(doubts.not_in_the_source(asked))
        outside = _names(tensor for tensor in (*missing, *pairs.values(), *strangers) if not tensor.is_asked)
        notes = [f"Outside the part that you named, these differ or are on one side only: {listed(outside)}."]
        return TensorAccount(
            list(dict.fromkeys(faults)), doubted, notes * bool(outside) + self._folding(), self.arithmetic
        )

    def _counterparts(
        self, strangers: Sequence[NamedTensor], missing: Sequence[NamedTensor]
    ) -> dict[NamedTensor, NamedTensor]:
        """Return for each constant the tensor that it should be: its namesake, or the only one left of its shape."""
        pairs = {
            constant: named[0]
            for constant in strangers
            if (named := sorted(self.named[constant], key=lambda tensor: not tensor.is_asked))
            and (constant.is_trained or named[0].is_trained)
        }
        alike = [
            (constant, tensor)
            for constant in strangers
            for tensor in missing
            if constant.is_trained and constant.is_asked and constant not in pairs and tensor not in pairs.values()
            if orders(plain(tensor), constant)
        ]
        for constant, tensor in alike:
            if sum(other is constant or its is tensor for other, its in alike) == 1:
                pairs[constant] = tensor
        return pairs

    def _doubt_of_difference(
        self, constant: NamedTensor, tensor: NamedTensor, strangers: Sequence[NamedTensor]
    ) -> Doubt | None:
        """Return why a sound export might hold these other values, if it might."""
        is_its_own = tensor.name.endswith(constant.name)
        if is_its_own and constant.operator == "MatMul" and not tensor.node and _is_transposed(constant, tensor):
            return doubts.square_matrix(tensor.name, constant.node)
        is_computed = not is_its_own and constant.role in (None, "std") and not self._real_owner(constant)
        is_unfolded = any(other.role == "var" and not self.named[other] for other in strangers) and bool(tensor.node)
        if is_unfolded or (is_computed and _is_function_of(constant, tensor)):
            return doubts.computed_constant(str(constant), tensor.name)
        return None

    def _real_owner(self, constant: NamedTensor) -> NamedTensor | None:
        if _is_uniform(constant.values):
            return None
        return next((tensor for tensor in self.source if holds(constant, plain(tensor))), None)

    def _difference(self, constant: NamedTensor, tensor: NamedTensor) -> Divergence:
        form = plain(tensor)
        order = orders(form, constant)[0]
        wrong = tensor_forms.wrong_values(form, order, constant)
        if not wrong.any():
            what = f"the model uses it as a {constant.role}"
        elif _is_transposed(constant, tensor):
            what = "the model uses it transposed"
        elif owner := self._real_owner(constant):
            what = f"the model has the source's {owner.name} in its place"
        elif _is_uniform(constant.values) and constant.values.size > 1:
            what = f"every value is {float(constant.values.flat[0]):g} in the model, and not in the source"
        else:
            expected = tensor_forms.arranged(tensor.values.astype(np.float64), form, order, constant)
            largest = errors(constant.values.astype(np.float64), expected).max()
            what = f"{wrong.sum()} of {wrong.size} values differ from the source's, by up to {largest:.2g}"
        return Divergence(tensor.name, what, constant.node or None)

    def _doubts_of_order(self) -> list[Doubt]:
        """Return the doubt about like matrices that no name pairs, unless they are used in the source's order."""
        chosen = [
            (constant, held[0].parts[0])
            for constant, held in self.held.items()
            if constant.layout and not self.named[constant] and len({form.parts[0] for form in held}) == 1
        ]
        first_uses = {tensor: user.position for user, tensor in reversed(chosen) if tensor.is_asked and user.position}
        return doubts_of_order(first_uses, lambda one, other: one.values.shape == other.values.shape, _is_listed_before)

    def _doubts_of_folds(self) -> list[Doubt]:
        """Return the doubt about BatchNorms that are folded into layers in another order than the source's."""
        folds = []
        for held in self.held.values():
            pairs = {form.parts[:2] for form in held}
            if len(pairs) == 1 and held[0].epsilon is not None and held[0].values.ndim > 1:
                folds += [(layer, variance) for layer, variance in pairs if layer.is_asked]
        for (layer, variance), (later_layer, other) in permutations(folds, 2):
            is_crossed = _is_listed_before(layer, later_layer) and _is_listed_before(other, variance)
            if is_crossed and variance.values.size == other.values.size:
                return [doubts.crossed_folds(layer.name, variance.name, later_layer.name, other.name)]
        return []

    def _folding(self) -> list[str]:
        used = {held[0].epsilon for held in self.held.values() if held}
        epsilons = [f"{epsilon:g}" for epsilon in sorted(filter(None, used))]
        note = (
            f"The model's normalisation is folded into constants with epsilon {listed(epsilons)}. The source's "
            "weights do not record it, so check that value."
        )
        return [note] if epsilons else []


def _names(tensors: Iterable[NamedTensor]) -> list[str]:
    return list({tensor.name: str(tensor) for tensor in tensors}.values())


def _is_uniform(values: Array) -> bool:
    return bool((values == values.flat[0]).all())


def _fits_in(values: Array, bits: int) -> bool:
    """Return whether no value has more significant bits than this."""
    return bool((np.ldexp(np.frexp(values.astype(np.float64))[0], bits) % 1 == 0).all())


def _changes_nothing(tensor: NamedTensor) -> bool:
    """Return whether the model computes the same without this tensor.

    Exporters leave out a bias or an initial state of zeros.
    """
    is_added = tensor.role in _ADDED or (tensor.role is None and tensor.values.ndim != 2)
    return is_added and not tensor.values.astype(np.float64).any()


def _is_misused(tensor: NamedTensor, constant: NamedTensor) -> bool:
    """Return whether the model uses as one thing, such as a bias, what the source has as another."""
    if not tensor.role or not constant.role or _is_uniform(tensor.values):
        return False
    if "std" in (tensor.role, constant.role):  # any divisor counts as one
        return not {tensor.role, constant.role}.isdisjoint(("mean", "var"))
    return tensor.role != constant.role


def _is_transposed(constant: NamedTensor, tensor: NamedTensor) -> bool:
    form = plain(tensor)
    if tensor.values.ndim != 2 or len(set(tensor.values.shape)) > 1:
        return False
    return any(not tensor_forms.wrong_values(form, order, constant).any() for order in ((0, 1), (1, 0)))


def _is_function_of(constant: NamedTensor, tensor: NamedTensor) -> bool:
    """Return whether the constant rises or falls with the tensor, as its exp or its reciprocal would."""
    form = plain(tensor)
    expected = tensor_forms.arranged(
        tensor.values.astype(np.float64), form, orders(form, constant)[0], constant
    ).ravel()
    if tensor.values.size <= _TOO_FEW_TO_RANK or _is_uniform(expected):
        return tensor.values.size <= _TOO_FEW_TO_RANK or _is_uniform(constant.values)
    steps = np.diff(constant.values.astype(np.float64).ravel()[np.argsort(expected)])
    return bool(steps.any() and ((steps >= 0).all() or (steps <= 0).all()))


def _is_listed_before(first: NamedTensor, second: NamedTensor) -> bool:
    by_number = None if first.node else is_numbered_before(first.name, second.name)
    if by_number is not None:
        return by_number
    return first.position is not None and second.position is not None and first.position.index < second.position.index
