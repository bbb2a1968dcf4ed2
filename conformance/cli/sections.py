"""Help that lists a command's options under headings."""

from collections.abc import Mapping
from typing import Any

import click


class Sectioned(click.Command):
    """A command whose `sections` give the flags under each heading, in order. The rest are listed last."""

    def __init__(self, *arguments: Any, sections: Mapping[str, str], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.sections = sections

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [option for option in self.get_params(ctx) if isinstance(option, click.Option)]
        by_flag = {flag: option for option in options for flag in option.opts}
        groups = {heading: [by_flag[flag] for flag in flags.split()] for heading, flags in self.sections.items()}
        listed = [option for group in groups.values() for option in group]
        groups["Other options"] = [option for option in options if option not in listed]
        for heading, group in groups.items():
            with formatter.section(heading):
                formatter.write_dl([row for option in group if (row := option.get_help_record(ctx))])
