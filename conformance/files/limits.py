"""How large and how deeply nested a user's file may be. Sizes are checked before the memory is asked for."""

import math
from collections.abc import Iterable

from conformance.errors import InputError

MIB, GIB = 1 << 20, 1 << 30

TENSOR_BYTES = 16 * GIB  # all the arrays of one file, or of one model with its external data
TEXT_BYTES = 128 * MIB  # CSV and printouts
JSON_BYTES = 1 * GIB  # Polygraphy stores whole arrays in JSON
PROTOBUF_BYTES = 2 * GIB - 1  # protobuf's own limit
TFLITE_BYTES = 512 * MIB  # its translation holds the weights and the file itself, within protobuf's limit
CONFIG_BYTES = 64 * MIB  # a Keras model's configuration
SPARSE_BYTES = 64 * MIB  # a sparse torch tensor once dense; a larger one is no recurrent weight, and is passed over
PRINTED_NUMBERS = 8_000_000
ENTRIES = 200_000  # arrays and containers in one file
DIMENSIONS = 32
NESTING = 48  # brackets, dictionaries and HDF5 groups
GRAPH_NESTING = 24  # If, Loop and Scan bodies
# Trained weights hardly compress, so a file that grows this many times over, and past the allowance, is a bomb.
EXPANSION = 100
EXPANSION_ALLOWANCE = 256 * MIB


def spelled(size: int) -> str:
    if size >= 1 << 70:
        return "more than a billion TiB"
    for unit, name in ((GIB, "GiB"), (MIB, "MiB")):
        if size >= unit:
            return f"{size / unit:,.1f} {name}".replace(".0 ", " ")
    return f"{size:,} bytes"


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{what} is {spelled(size)}, over the limit of {spelled(limit)}")


def check_nesting(depth: int) -> None:
    if depth > NESTING:
        raise InputError(f"its contents are nested deeper than the limit of {NESTING} levels")


def check_dimensions(count: int) -> None:
    if count > DIMENSIONS:
        raise InputError(f"an array has {count} dimensions, over the limit of {DIMENSIONS}")


def check_printed(count: int) -> None:
    if count > PRINTED_NUMBERS:
        raise InputError(f"it holds more than the limit of {PRINTED_NUMBERS:,} printed numbers; save them as .npz")


class MemoryBudget:
    """What one file of `stored` bytes has claimed so far."""

    def __init__(self, stored: int) -> None:
        self.stored = stored
        self.claimed = 0
        self.entries = 0

    def count_entry(self) -> None:
        self.entries += 1
        if self.entries > ENTRIES:
            raise InputError(f"it has more than the limit of {ENTRIES:,} entries")

    def claim(self, size: int) -> None:
        self.count_entry()
        self.claimed += size
        check_size("the data that it declares", self.claimed, TENSOR_BYTES)
        if self.claimed > max(EXPANSION_ALLOWANCE, EXPANSION * self.stored):
            raise InputError(
                f"it would expand from {spelled(self.stored)} to {spelled(self.claimed)} or more, over the limit of "
                f"{EXPANSION} times its size; if the data are real, save them uncompressed"
            )

    def claim_array(self, shape: Iterable[int], item_size: int) -> int:
        sizes = [int(size) for size in shape]
        check_dimensions(len(sizes))
        if any(size < 0 for size in sizes):
            raise InputError(f"an array declares the impossible shape {sizes}")
        claimed = math.prod(sizes) * item_size
        self.claim(claimed)
        return claimed
