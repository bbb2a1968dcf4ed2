"""A NumPy ONNX backend for RNN, GRU and LSTM, with bugs to switch on. It shares no code with the package.

    conformance run --export node --runtime testing.kernel:Sound
    conformance run --export node --runtime testing.kernel:HiddenTail
    conformance run --export node --runtime testing.kernel:HiddenTail__ClampedCell

A bug is a subclass of `Kernel`. Its `kinds` are the kinds of cause that may be named for it, its `keys` are the case
keys by which a boundary may describe it, and `shown_by` holds the keys of a small case on which it goes wrong.
"""

from testing.kernel import call_bugs, size_bugs, value_bugs
from testing.kernel.backend import Backend
from testing.kernel.sound import Kernel, LiteralKernel

BUGS = {
    name: bug
    for module in (size_bugs, value_bugs, call_bugs)
    for name, bug in vars(module).items()
    if isinstance(bug, type) and bug.__module__ == module.__name__
}
Sound = Backend(Kernel)
Literal = Backend(LiteralKernel)


def __getattr__(name):
    chosen = name.split("__")
    if not all(bug in BUGS for bug in chosen):
        raise AttributeError(name)
    return Backend(type(name, tuple(BUGS[bug] for bug in chosen), {}))
