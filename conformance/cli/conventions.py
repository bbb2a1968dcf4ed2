"""`conformance conventions`."""

import click

_LEGEND = """
Gates: z update, r reset, n candidate; i input, f forget, g candidate, o output. The first reset placement is the
default. (1-z): z weights the candidate. (f+1): 1 is added to f at run time. Biases are for each gate, GRU then LSTM.
Those with no matrices listed can be named in a diagnosis, but not converted."""


@click.command("conventions")
@click.argument("source", metavar="[A", required=False)
@click.argument("target", metavar="[B]]", required=False)
def command(source: str | None, target: str | None) -> None:
    """Show how frameworks store and compute recurrent layers.

    With no name, the table of all conventions; with A, that one in full; with A and B, how to get from A to B.
    Either may be your own FILE.toml.
    """
    from conformance.diagnosis.weights.loaded_weights import convention_named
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
