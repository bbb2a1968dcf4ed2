"""Keeping users' text as text."""

import re

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal or break XML."""
    return _CONTROL.sub(lambda found: found.group().encode("unicode_escape").decode(), text)
