"""The templates of pages and scripts."""

from functools import cache
from typing import Any

import jinja2


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("conformance.reports"),
        autoescape=jinja2.select_autoescape(["html.jinja"]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["repr"] = ascii
    return environment


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


def has_template(name: str) -> bool:
    return name in _environment().list_templates()
