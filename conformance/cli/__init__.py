"""The command line. Each command lives in its own module, parses arguments and calls the library."""

import errno
import importlib
import os
import sys
from contextlib import suppress
from typing import Any

import click

from conformance.errors import ConformanceError
from conformance.execution.quiet import hiding_warnings

# Heading -> command -> its module here, which defines `command` and imports the library only when it runs.
SECTIONS = {
    "Check your models, or a runtime": {
        "add": "add",
        "regenerate-golden": "regenerate",
        "run": "run",
        "list": "list_cases",
        "report": "report",
        "bisect": "bisect",
    },
    "Find out why numbers differ": {"diagnose": "diagnose", "inspect": "inspect", "conventions": "conventions"},
    "Write a model in another form": {"convert": "convert", "fuse": "fuse"},
    "For authors of runtimes and kernels": {"export": "export", "fuzz": "fuzz"},
    "For maintainers of conformance": {"selftest": "selftest"},
}
COMMANDS = {name: module for section in SECTIONS.values() for name, module in section.items()}

_UNWRITABLE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF)


class _Commands(click.Group):
    def main(self, *arguments: Any, **options: Any) -> Any:
        """Run a command. An output that cannot be written must not end in status 1, which means "does not conform"."""
        try:
            try:
                return super().main(*arguments, **options)
            finally:
                if sys.stdout is not None:
                    sys.stdout.flush()
        except OSError as error:
            if error.errno not in _UNWRITABLE:
                raise
            with suppress(OSError):
                click.echo(f"Error: cannot write {error.filename or 'the output'}: {error.strerror}", err=True)
            for descriptor in (1, 2):  # Python would fail again as it flushes them on the way out
                os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
            sys.exit(ConformanceError.exit_status)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"conformance.cli.{COMMANDS[cmd_name]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List each summary whole, wrapped if need be. click would cut it off at the end of the line."""
        for heading, names in SECTIONS.items():
            commands = [command for name in names if (command := self.get_command(ctx, name))]
            with formatter.section(heading):
                formatter.write_dl([(str(each.name), each.get_short_help_str(sys.maxsize)) for each in commands])

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if hasattr(stream, "reconfigure"):
                stream.reconfigure(errors="backslashreplace")
        try:
            with hiding_warnings():
                return super().invoke(ctx)
        except ConformanceError as error:
            from conformance.reports.text import printable

            click.echo(f"Error: {printable(str(error))}", err=True)
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="rnn-conformance")
def main() -> None:
    """Check that a recurrent model gives the right numbers, and name the cause when it does not.

    \b
    Check your model on each runtime:
      conformance add model.onnx && conformance regenerate-golden && conformance run
    Find out why a port gives other numbers:
      conformance diagnose model.onnx --inputs in.npz --outputs out.npz

    Exit status: 0 conforms; 1 does not; 2 bad usage or input; 3 this machine cannot do what was asked.
    """
