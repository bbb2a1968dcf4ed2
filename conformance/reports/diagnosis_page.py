"""A diagnosis as one page that needs nothing else."""

import re
from collections.abc import Sequence

from conformance.diagnosis.result import DiagnoseResult
from conformance.reports import pictures
from conformance.reports.diagnosis_account import account_of, conclusion, gist
from conformance.reports.templating import fill
from conformance.reports.text import printable

_CODE = re.compile(  # a command, or an option with any value that is given for it
    r"(`[^`]+`|--(?:module|convention|from) [\w./-]*\w(?=[).]| --)"
    r"|(?<![\w-])--[a-z][a-z-]*(?: precision| fixed\.onnx| \d[\d.e-]*(?<=\d))?)"
)


def render_diagnosis(result: DiagnoseResult, subject: str, advice: Sequence[str] = ()) -> str:
    """Return the page. `advice` is the caller's own, on what to do next."""
    page = fill(
        "diagnosis.html.jinja",
        subject=subject,
        result=result,
        conclusion=conclusion(result),
        advice=list(advice),
        account_of=account_of,
        gist=gist,
        figures_of=pictures.figures,
        split_at_code=_CODE.split,
    )
    return printable(page)
