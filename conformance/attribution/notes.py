"""The kinds of note on a diagnosis. Each is a string, whose class says only where a report shows it.

A plain string is always shown, so a note that loses its class is never hidden.
"""


class Reason(str):
    """Why the data settle less than they seem to: the words of a doubt."""


class Advice(str):
    """What to do next."""


class Detail(str):
    """Shown with --verbose only, so nothing that limits how far a pass can be trusted."""
