"""The arithmetics that devices are known to use, one part at a time.

Each function lists families of alternatives for one part, the commonest first. Members of a family have effects of
about one size, so that the first says whether the others are worth a pass.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product
from typing import get_args

from conformance.reference.devices.arithmetic import DeviceArithmetic, Order, Sharing
from conformance.reference.devices.curves import Curve, FromExponential, Lookup, Piecewise, Rational, Table
from conformance.reference.devices.grids import FixedPoint, Floating, Grid, Scaled, Scaling

Family = list[DeviceArithmetic]

EIGHT_BITS = Scaled(8)
COARSEST_CURVE = Rational((27, 1), (27, 9))
COARSE = DeviceArithmetic(
    Scaled(7), hidden=Scaled(7), sigmoid=COARSEST_CURVE, tanh=COARSEST_CURVE, other_layers="later"
)
_SCALINGS: tuple[Scaling, ...] = ("symmetric", "half-step", "affine", "full-range", "min-max", "power-of-two")
_SHARINGS: tuple[Sharing, ...] = ("direction", "row", "tensor", "gate", "column", "joint", "joint row")
_OTHER_WIDTHS = (7, 6, 10, 12, 16)
_FIXED_STEPS = (256, 128, 127, 64, 32, 16, 255, 512, 1024, 2048, 4096, 8192, 16384, 32768, 100, 1000, 10000)
_CUT_STEPS = (256, 128, 127, 64, 1024, 4096, 32768)
_FLOATS = (Floating(11, "float16"), Floating(8, "bfloat16"))
_PLAN = Piecewise(((0, 1, 0), (0.5, 0.5, 0.25), (1.1875, 0.125, 0.6875), (2.5, 0, 1)))  # slopes are powers of two
_FORMULAS: tuple[Curve, ...] = (
    COARSEST_CURVE,
    Rational((135135, 17325, 378, 1), (135135, 62370, 3150, 28)),  # this and the next five are Padé approximants
    Rational((945, 105, 1), (945, 420, 15)),
    Rational((105, 10), (105, 45, 1)),
    Rational((15, 1), (15, 6)),
    Rational((10395, 1260, 21), (10395, 4725, 210, 1)),
    Rational((2027025, 270270, 6930, 36), (2027025, 945945, 51975, 630, 1)),
    _PLAN,
    FromExponential(),
    FromExponential(shift=60801 / 2**20),
    FromExponential(256),
    FromExponential(1024),
)
_USUAL_GRID_FAMILIES = 3  # with which `usual` begins
_ORDERS: tuple[Order, ...] = ("stored", "read")
_COMMON_FORMULAS = 3
_FORMULA_REACHES = (3, 3.5, 4, 4.5, 5, 20)
_TABLE_REACHES = (4, 8, 5, 6, 3, 2, 2.5, 10)
_TABLE_OCTAVES = range(-1, 11)  # steps from 2 down to 1/1024
_USUAL_OCTAVES: dict[Lookup, range] = {"interpolated": range(1, 6), "nearest": range(4, 9)}
_ROUND_STEPS = (1, 0.5, 0.25, 0.2, 0.1, 0.05, 0.04, 0.02, 0.01, 0.005)  # of a table whose length is no power of two


def _with_weights(found: DeviceArithmetic, grid: Grid, sharing: Sharing, order: Order = "stored") -> DeviceArithmetic:
    return replace(found, weights=grid, weights_per=sharing, weights_as=order)


def usual(found: DeviceArithmetic) -> Iterator[Family]:
    """Yield what most ports have, so that they need no long sweep."""
    yield [_with_weights(found, EIGHT_BITS, sharing) for sharing in ("direction", "tensor")]
    yield [_with_weights(found, EIGHT_BITS, "row", order) for order in _ORDERS]
    yield [
        _with_weights(found, FixedPoint(per_unit), "direction", order) for order in _ORDERS for per_unit in (256, 128)
    ]
    for curve in _FORMULAS[:_COMMON_FORMULAS]:
        yield [replace(found, sigmoid=curve, tanh=curve), replace(found, tanh=curve)]


def usual_tables(found: DeviceArithmetic) -> Iterator[Family]:
    """One kind of table for both functions, whose length is a power of two or one more."""
    for lookup, octaves in _USUAL_OCTAVES.items():
        for step in (2.0**-octave for octave in octaves):
            tables = [Table(step, reach, lookup) for reach in (8, 4)]
            tables += [Table(2 * reach / (2 * reach / step - 1), reach, lookup, -reach) for reach in (8, 4)]
            yield [device for table in tables for (device,) in sigmoid_like_tanh(replace(found, tanh=table))]


def other_layers(found: DeviceArithmetic) -> Iterator[Family]:
    """Theirs can be most of the effect, so they are tried with the usual grids even if none has been found."""
    devices = [found] if found.weights else []
    devices += [device for family in islice(usual(DeviceArithmetic()), _USUAL_GRID_FAMILIES) for device in family]
    for device in devices:
        for scope in ("all", "later"):
            yield [replace(device, other_layers=scope), replace(device, other_layers=scope, biases=device.weights)]


def usual_weights(found: DeviceArithmetic) -> Iterator[Family]:
    for sharing in _SHARINGS[:2]:
        yield [replace(found, weights=Scaled(8, scaling), weights_per=sharing) for scaling in _SCALINGS]


def weights(found: DeviceArithmetic) -> Iterator[Family]:
    def on(grid: Grid, sharing: Sharing = "direction") -> DeviceArithmetic:
        return replace(found, weights=grid, weights_per=sharing, biases=None if found.biases is None else grid)

    for sharing in _SHARINGS:
        yield [on(Scaled(8, scaling), sharing) for scaling in _SCALINGS]
    for per_unit in _FIXED_STEPS:
        yield [on(FixedPoint(per_unit))]
        if per_unit <= 2**8:
            yield [on(FixedPoint(per_unit, bits=8))]
    for bits, sharing in product(_OTHER_WIDTHS, _SHARINGS[:3]):
        yield [on(Scaled(bits, scaling), sharing) for scaling in _SCALINGS[:3]]
    for floating in _FLOATS:
        yield [on(floating)]


def cut_weights(found: DeviceArithmetic) -> Iterator[Family]:
    """Yield weights that are cut, as by a cast to an integer or a shift.

    Much of the effect can be the biases', so they are tried at once.
    """
    grids: list[Grid] = [Scaled(8, direction="toward zero"), *(replace(grid, truncate=True) for grid in _FLOATS)]
    for per_unit in _CUT_STEPS:
        grids += [FixedPoint(per_unit, direction="toward zero"), FixedPoint(per_unit, direction="down")]
    for grid in grids:
        yield [replace(found, weights=grid, weights_per="direction", biases=biases) for biases in (grid, None)]


def without_a_part(found: DeviceArithmetic) -> Iterator[Family]:
    """One that was taken early may only have imitated one that was found later."""
    for part in found.parts:
        yield [replace(found, **{part: None})]  # type: ignore[arg-type]


def biases(found: DeviceArithmetic) -> Iterator[Family]:
    """On the weights' grid, if on any."""
    if found.weights is not None:
        for sharing in ("direction", "row", "joint", "tensor", "gate"):
            yield [replace(found, biases=found.weights, biases_per=sharing)]


def formulas(found: DeviceArithmetic) -> Iterator[Family]:
    for curve in _FORMULAS:
        yield [replace(found, sigmoid=curve, tanh=curve)]
        yield [replace(found, tanh=curve)]
        yield [replace(found, sigmoid=curve)]


def reaches(found: DeviceArithmetic) -> Iterator[Family]:
    """Kernels stop using one formula at different places, and that is where its error is largest."""
    for curve, reach, jumps in product(_FORMULAS[:_COMMON_FORMULAS], _FORMULA_REACHES, (False, True)):
        assert isinstance(curve, Rational)
        stopped = replace(curve, reach=reach, jumps=jumps)
        yield [replace(found, sigmoid=stopped, tanh=stopped), replace(found, tanh=stopped)]


def tables(role: str, lookup: Lookup, found: DeviceArithmetic) -> Iterator[Family]:
    for family in _table_families(lookup):
        yield [replace(found, **{role: table}) for table in family]  # type: ignore[arg-type]


def sigmoid_like_tanh(found: DeviceArithmetic) -> Iterator[Family]:
    """Yield a sigmoid from the same table as tanh, or from one of as many entries over the same range."""
    if isinstance(table := found.tanh, Table):
        yield [replace(found, sigmoid=table)]
        yield [
            replace(found, sigmoid=replace(table, step=table.step / 2, reach=table.reach / 2, offset=table.offset / 2))
        ]


def both_tables(found: DeviceArithmetic) -> Iterator[Family]:
    """The errors of interpolation are smooth, so one function's can pass for the other's if they are found in turn."""
    for family in _table_families("interpolated"):
        yield [device for table in family for (device,) in sigmoid_like_tanh(replace(found, tanh=table))]


def _table_families(lookup: Lookup) -> Iterator[list[Table]]:
    grids = [(step, reach, 0.0) for step in _ROUND_STEPS for reach in (8, 4)]
    for reach, entries in product(_TABLE_REACHES, (2**bits for bits in range(2, 14))):
        grids.append((2 * reach / entries, reach, 0.0))
        grids.append((2 * reach / (entries - 1), reach, -reach))  # with an entry at each end
    for octave in _TABLE_OCTAVES:
        in_octave = [grid for grid in dict.fromkeys(grids) if 0.5 < grid[0] * 2**octave <= 1]
        in_octave.sort(key=lambda grid: -grid[1])  # the first must not owe its effect to a short reach
        yield [Table(step, reach, lookup, offset) for step, reach, offset in in_octave]


def activations(found: DeviceArithmetic) -> Iterator[Family]:
    for grid in (Scaled(8, "affine"), EIGHT_BITS, Scaled(7, "affine")):
        yield [
            replace(found, inputs=grid, inputs_per="sequence", hidden=grid, hidden_per="step"),
            replace(found, inputs=grid, inputs_per="step", hidden=grid, hidden_per="step"),
            replace(found, inputs=grid, inputs_per="row", hidden=grid, hidden_per="row"),
        ]
        yield [replace(found, inputs=grid, inputs_per="sequence"), replace(found, inputs=grid, inputs_per="step")]
        yield [replace(found, states=grid), replace(found, hidden=grid, hidden_per="step")]
    for per_unit in (128, 127, 256, 255, 64, 1024, 4096, 32768):
        grid_of_h = FixedPoint(per_unit)
        yield [
            replace(found, states=grid_of_h),
            replace(found, hidden=grid_of_h),
            replace(found, inputs=grid_of_h),
            replace(found, inputs=grid_of_h, states=grid_of_h),
            replace(found, inputs=grid_of_h, hidden=grid_of_h),
            replace(found, states=replace(grid_of_h, direction="down")),
            replace(found, states=replace(grid_of_h, direction="toward zero")),
        ]


def families(found: DeviceArithmetic, only_the_usual: bool) -> Iterator[Family]:
    """Yield every family of devices that differ from `found` in one part, the likeliest first."""
    yield from usual(found)
    yield from biases(found)
    if only_the_usual:
        return
    for listing in (sigmoid_like_tanh, without_a_part, usual_tables, other_layers, usual_weights, cut_weights):
        yield from listing(found)
    for listing in (formulas, activations, weights, reaches, both_tables):
        yield from listing(found)
    for lookup, role in product(get_args(Lookup), ("tanh", "sigmoid")):
        yield from tables(role, lookup, found)
