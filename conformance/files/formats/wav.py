"""WAV audio, as [samples] or [samples, channels], with full scale at 1."""

import io
import warnings

import numpy as np
from scipy.io import wavfile

from conformance.files import limits
from conformance.files.sources import FileContents, OpenFile, parsed_as


def read(source: OpenFile) -> FileContents:
    with parsed_as("WAV audio"), warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", "Reached EOF")  # SciPy only warns of a file that is cut short
        _, samples = wavfile.read(io.BytesIO(source.read(limits.TENSOR_BYTES)))
    if samples.dtype.kind == "f":
        return FileContents.unnamed([samples])
    full_scale = 2.0 ** (8 * samples.itemsize - 1)
    values = samples / full_scale
    if samples.dtype.kind == "u":
        values -= 1.0
    step = 1 / full_scale
    if samples.itemsize == 4 and not (samples % 256).any():  # 24-bit samples come in the top of 32 bits
        step *= 256
    contents = FileContents()
    # A writer may truncate, which costs one step, and may take 32767 for full scale, which costs up to another.
    contents.add("", values, step * (1 + np.abs(values)))
    return contents
