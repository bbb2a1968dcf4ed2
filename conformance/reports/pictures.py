"""The geometry of a diagnosis's pictures. The template draws them as SVG."""

import math
from typing import Any

from conformance.attribution.verdicts import Diagnosis, Profile

WIDTH, HEIGHT = 400, 150
_FLOOR, _CEILING = 1e-12, 1e6  # zero and infinity have no place on a log scale
_MOST_LEVELS, _MOST_STEPS, _MOST_UNITS = 5, 8, 6  # labels that fit along each axis


def figures(diagnosis: Diagnosis) -> dict[str, Any]:
    named = diagnosis.causes if diagnosis.verdict == "explained" else ()
    orders = dict.fromkeys((cause.stored, cause.read_as) for cause in named if cause.stored and cause.read_as)
    profile = diagnosis.profile
    if profile is None or not profile.steps or not profile.units:
        return {"orders": list(orders), "chart": None}
    chart = error_by_step(profile, diagnosis.tolerance)
    return {"orders": list(orders), "output": profile.output, "chart": chart, "heat": heat_map(profile)}


def _exponent(value: float) -> float:
    return math.log10(min(max(value, _FLOOR), _CEILING) if math.isfinite(value) else _CEILING)


def error_by_step(profile: Profile, tolerance: float | None) -> dict[str, Any]:
    series = {"as declared": profile.before, "with the explanation": profile.after}
    exponents = [_exponent(value) for value in (*profile.before, *profile.after)]
    if tolerance:
        exponents.append(_exponent(tolerance))
    low = math.floor(min(exponents))
    high = max(math.ceil(max(exponents)), low + 1)

    def height(exponent: float) -> float:
        return round(HEIGHT * (high - exponent) / (high - low), 1)

    across = [round(WIDTH * (at + 0.5) / len(profile.steps), 1) for at in range(len(profile.steps))]
    return {
        "lines": [
            (name, [(x, height(_exponent(v))) for x, v in zip(across, values, strict=True)])
            for name, values in series.items()
            if values
        ],
        "levels": [
            (height(level), f"1e{level}") for level in range(high, low - 1, -math.ceil((high - low) / _MOST_LEVELS))
        ],
        "steps": list(zip(across, profile.steps, strict=True))[:: math.ceil(len(across) / _MOST_STEPS)],
        "tolerance": height(_exponent(tolerance)) if tolerance else None,
    }


def heat_map(profile: Profile) -> dict[str, Any]:
    largest = max((value for row in profile.heat for value in row if math.isfinite(value)), default=0.0)
    width, height = WIDTH / len(profile.steps), HEIGHT / len(profile.units)
    cells = [
        (
            round(column * width, 1),
            round(row * height, 1),
            round(value / (largest or 1), 2) if math.isfinite(value) else 1,
            f"step {step}, unit {unit}: {value:.1e}",
        )
        for column, (step, values) in enumerate(zip(profile.steps, profile.heat, strict=True))
        for row, (unit, value) in enumerate(zip(profile.units, values, strict=True))
    ]
    units = [(round((at + 0.5) * height, 1), unit) for at, unit in enumerate(profile.units)]
    return {
        "cells": cells,
        "size": (round(width, 1), round(height, 1)),
        "units": units[:: math.ceil(len(units) / _MOST_UNITS)],
        "largest": largest,
    }
