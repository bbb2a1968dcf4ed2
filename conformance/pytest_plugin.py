"""Has pytest collect `conformance.toml`: a test for each model and runtime. Elsewhere it imports nothing."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("conformance")
    for name, purpose in (("runtime", "replaces the project's runtimes"), ("provider", "such as cuda")):
        group.addoption(
            f"--conformance-{name}", action="append", default=[], metavar="NAME", help=f"{purpose}; repeatable"
        )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return ProjectFile.from_parent(parent, path=file_path) if file_path.name == "conformance.toml" else None


class ProjectFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        from conformance.errors import ConformanceError
        from conformance.execution.targets import has_provider, provider_names
        from conformance.runtimes.registry import DEFAULT_RUNTIMES, adapter_of
        from conformance.suite.projects.project_file import read_project

        try:
            project = read_project(self.path)
        except ConformanceError as error:
            raise self.CollectError(str(error)) from error
        asked = provider_names(self.config.getoption("conformance_provider"))
        for runtime in self.config.getoption("conformance_runtime") or project.runtimes or DEFAULT_RUNTIMES:
            providers = [provider for provider in asked if has_provider(runtime, provider)]
            for model, entry in project.models.items():
                if providers and (entry.module or adapter_of(runtime).runs_onnx):
                    options = {"pattern": model, "runtimes": [runtime], "providers": providers}
                    yield ModelOnRuntime.from_parent(self, name=f"{model}[{runtime}]", options=options)


class ModelOnRuntime(pytest.Item):
    def __init__(self, *, options: dict[str, Any], **node: Any) -> None:
        super().__init__(**node)
        self._options = options

    def runtest(self) -> None:
        import click

        from conformance.errors import ConformanceError
        from conformance.reports import terminal
        from conformance.reports.text import printable
        from conformance.suite.runner import run

        try:
            report = run(project=self.path, **self._options)
        except ConformanceError as error:
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
        if not report.conforms:
            pytest.fail(click.unstyle(terminal.render(report)), pytrace=False)
        if not any(result.status == "pass" for result in report.results):
            reasons = " ".join(dict.fromkeys(result.known or "" for result in report.results))
            pytest.xfail(printable(f"Known: {reasons}"))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
