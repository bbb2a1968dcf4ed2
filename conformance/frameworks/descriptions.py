"""Frameworks in words: one at a time, and what changes between two."""

from conformance.errors import InputError
from conformance.frameworks.finding.discovery import layout_in_words
from conformance.frameworks.schema import CellForm, Framework
from conformance.reference.layer import Cell

CELLS: tuple[Cell, ...] = ("rnn", "gru", "lstm")
TABLE_HEADINGS = ("name", "GRU", "reset", "LSTM", "matrices", "biases", "checked")


def table_row(framework: Framework) -> tuple[str, ...]:
    """The entries under `TABLE_HEADINGS`."""
    grus, lstms = framework.forms_of("gru"), framework.forms_of("lstm")
    resets = dict.fromkeys(_reset(form) for form in grus)
    biases = dict.fromkeys(_biases(form) for form in (*grus[:1], *lstms[:1]) if form.slots)
    return (
        framework.name,
        _gates_in_table(grus),
        ", ".join(resets) or "-",
        _gates_in_table(lstms),
        _matrices(framework) if framework.has_layout else "-",
        "; ".join(biases) or "-",
        framework.evidence,
    )


def description(framework: Framework) -> list[str]:
    lines = [f"{framework.title} ({framework.name})" + (f": {framework.remark}" if framework.remark else "")]
    for form in framework.forms:
        lines.append(f"  {form.cell.upper()}{form.setting and f' ({form.setting})'}: {'; '.join(_traits(form))}")
        if form.slots:
            lines.append(f"    {layout_in_words(framework, form)}")
    if framework.hard_sigmoid_slope:
        lines.append(f"  Its hard sigmoid has slope {framework.hard_sigmoid_slope:.4g}.")
    return lines


def mapping(source: Framework, target: Framework) -> list[str]:
    """Say what to do to the weights of each kind of cell that both have."""
    lines = []
    for cell in CELLS:
        offered = target.forms_of(cell)
        if not offered:
            continue
        for form in {form.reset_after: form for form in reversed(source.forms_of(cell))}.values():
            lines.append(cell.upper() + (f", reset {_reset(form)}" if cell == "gru" else ""))
            other = next((choice for choice in offered if choice.reset_after == form.reset_after), offered[0])
            lines += [f"  {step}" for step in _steps(source, form, target, other)]
    if not lines:
        raise InputError(f"{source.title} and {target.title} have no kind of cell in common")
    if source.hard_sigmoid_slope and target.hard_sigmoid_slope not in (None, source.hard_sigmoid_slope):
        slopes = f"{source.hard_sigmoid_slope:.4g} in {source.title} and {target.hard_sigmoid_slope:.4g}"
        lines.append(f"A hard sigmoid has slope {slopes} in {target.title}.")
    return lines + [f"{framework.title}: {framework.remark}." for framework in (source, target) if framework.remark]


def _gates_in_table(forms: list[CellForm]) -> str:
    if not forms:
        return "-"
    if forms[0].update_replaces:
        return f"{_order(forms[0])} (1-z)"
    if forms[0].forget_constant:
        return f"{_order(forms[0])} (f+{forms[0].forget_constant:g})"
    return _order(forms[0])


def _traits(form: CellForm) -> list[str]:
    traits = {
        f"gates {_order(form)}": form.cell != "rnn",
        f"reset {_reset(form)}": form.cell == "gru",
        "z weights the candidate": form.update_replaces,
        f"adds {form.forget_constant:g} to f": form.forget_constant != 0,
        f"activations {_functions(form)}": True,
    }
    return [trait for trait, applies in traits.items() if applies]


def _steps(source: Framework, form: CellForm, target: Framework, other: CellForm) -> list[str]:
    if None not in (form.reset_after, other.reset_after) and form.reset_after != other.reset_after:
        return [f"No exact equivalent: {target.title} resets only {_reset(other)} the recurrent product."]
    steps = []
    if form.slots and other.slots:
        steps += [f"From  {layout_in_words(source, form)}", f"to    {layout_in_words(target, other)}"]
    if None in (form.reset_after, other.reset_after):
        steps.append("The reset placement of one side is not known; the GRUs agree only if it is the same.")
    if form.cell != "rnn" and not (form.ordered and other.ordered):
        steps.append(f"Gates: {_order(form)} to {_order(other)}.")
    elif form.gates != other.gates:
        blocks = ", ".join(str(form.gates.index(gate)) for gate in other.gates)
        steps.append(f"Gates: {_order(form)} to {_order(other)}; take blocks {blocks} (counting from 0).")
    elif form.cell != "rnn":
        steps.append(f"Gates: {_order(form)} in both.")
    if form.slots and other.slots:
        if source.in_by_out != target.in_by_out:
            steps.append("Transpose the matrices.")
        if form.holds("WR") != other.holds("WR"):
            steps.append("One side has W and R in one matrix, with the part for the input first.")
        steps += _bias_steps(form, other)
    if shift := form.forget_constant - other.forget_constant:
        steps.append(f"Add {shift:g} to the bias of f, since one side adds a constant at run time.")
    if form.update_replaces != other.update_replaces:
        steps.append("Negate the weights and biases of z, which keeps the old state on one side only.")
    if form.functions != other.functions:
        steps.append(f"The default activations differ: {_functions(form)} against {_functions(other)}.")
    if other.setting:
        steps.append(f"Use {other.setting}.")
    return steps


def _bias_steps(form: CellForm, other: CellForm) -> list[str]:
    mine, theirs = _doubly_biased(form), _doubly_biased(other)
    merged, steps = [gate for gate in mine if gate not in theirs], []
    if form.reset_after and "n" in merged:
        merged.remove("n")
        steps.append("The inner bias of n must be zero, as there is no place for it.")
    if merged:
        steps.insert(0, f"Add the two biases{_of(form, merged)} together.")
    if added := [gate for gate in theirs if gate not in mine]:
        steps.append(f"Set the second bias{_of(form, added)} to zero.")
    return steps


def _of(form: CellForm, gates: list[str]) -> str:
    return "" if len(gates) == len(form.gates) else f" of {' and '.join(gates)}"


def _doubly_biased(form: CellForm) -> list[str]:
    return [gate for gate in form.gates if {("Wb", gate), ("Rb", gate)} <= set(form.parts)]


def _biases(form: CellForm) -> str:
    doubled = _doubly_biased(form)
    if len(doubled) == len(form.gates):
        return "2"
    return "1, 2 for n" if doubled else "1"


def _matrices(framework: Framework) -> str:
    return "in x out" if framework.in_by_out else "out x in"


def _order(form: CellForm) -> str:
    return ",".join(form.gates) if form.ordered else "by name"


def _reset(form: CellForm) -> str:
    return {None: "not known", True: "after", False: "before"}[form.reset_after]


def _functions(form: CellForm) -> str:
    return ", ".join(map(str, form.functions))
