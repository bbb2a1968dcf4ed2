"""`conformance conventions`."""

import click

_LEGEND = """
GRU, LSTM  The order of the gates: z update, r reset, n candidate; i input, f forget, g candidate, o output.
           (1-z): z weights the candidate, not the old state. (f+1): 1 is added to the forget gate at run time.
reset      Whether a GRU's reset gate is applied before or after the recurrent product. The default is first.
matrices   Their shape. With none listed, a framework can be named in a diagnosis, but not converted.
biases     How many each gate has. "2; 1" is 2 in a GRU and 1 in an LSTM.
checked    Whether the row was checked by running the framework, or by reading its source.

For one in full: conformance conventions keras
For the steps from one to another: conformance conventions pytorch keras"""


@click.command("conventions")
@click.argument("source", metavar="[A", required=False)
@click.argument("target", metavar="[B]]", required=False)
def command(source: str | None, target: str | None) -> None:
    """Show how frameworks store and compute recurrent layers.

    With no name, the table of all conventions; with A, that one in full; with A and B, how to get from A to B.
    Either may be your own FILE.toml.
    """
    from conformance.files.convention_files import convention_named
    from conformance.frameworks import descriptions
    from conformance.frameworks.presets import FRAMEWORKS
    from conformance.reports.text import printable

    if source is None:
        rows = [descriptions.TABLE_HEADINGS, *map(descriptions.table_row, FRAMEWORKS.values())]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [*("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), _LEGEND]
    elif target is None:
        lines = descriptions.description(convention_named(source))
    else:
        lines = descriptions.mapping(convention_named(source), convention_named(target))
    click.echo(printable("\n".join(lines)))
