"""Arguments and options that several commands share."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

job_file = click.argument("path", metavar="JOB", type=click.Path(path_type=Path))
overrides = click.option(
    "--set", "overrides", multiple=True, metavar="A.B=VALUE", help="Override a setting. Repeatable."
)
variant = click.option(
    "--as", "name", metavar="NAME", help="Use the variant in OUT/NAME/, which shares the ledger."
)
_broker = partial(
    click.option, "--broker", metavar="URL", envvar="ROWCALL_BROKER", show_envvar=True
)
broker = _broker(help="Send the work to the workers on this Redis.")
required_broker = _broker(required=True, help="The cluster's Redis, as redis://HOST:6379/0.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
detach = click.option("--detach", is_flag=True, help="Go on in the background.")
allow_code = click.option(
    "--allow-code",
    is_flag=True,
    envvar="ROWCALL_ALLOW_CODE",
    help="Let jobs import the custom tools and validators that they name.",
)


def target(command: Callable[..., None]) -> Callable[..., None]:
    """Take JOB or an output folder, and --as. The command gets them as `published`."""

    @click.argument("path", metavar="JOB|OUTPUT", type=click.Path())
    @variant
    @wraps(command)
    def opening(path: str, name: str | None, **others: Any) -> None:
        from rowcall.engine import Published

        command(published=Published.find(path, name), **others)

    return opening
