"""Arguments and options that several commands share."""

from __future__ import annotations

from pathlib import Path

import click

job_file = click.argument("path", metavar="JOB", type=click.Path(path_type=Path))
overrides = click.option(
    "--set", "overrides", multiple=True, metavar="A.B=VALUE", help="Override a setting. Repeatable."
)
variant = click.option(
    "--as", "name", metavar="NAME", help="Use the variant in OUT/NAME/, which shares the ledger."
)
