"""What several commands share: arguments, options and exit codes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from rowcall.backends.cluster.options import (
    DEFAULT_QUEUE,
    QUEUE_VARIABLE,
    WAIT_VARIABLE,
    ClusterOptions,
)
from rowcall.cli.process import trim_process
from rowcall.errors import JobError

job_file = click.argument("path", metavar="JOB", type=click.Path(path_type=Path))
job_or_output = click.argument("path", metavar="JOB|OUTPUT", type=click.Path())
overrides = click.option(
    "--set", "overrides", multiple=True, metavar="A.B=VALUE", help="Override a setting. Repeatable."
)
variant = click.option("--as", "name", metavar="NAME", help="Use the variant in OUT/NAME/.")
_broker = partial(
    click.option, "--broker", metavar="URL", envvar="ROWCALL_BROKER", show_envvar=True
)
broker = _broker(help="Send the work to the workers on this Redis.")
required_broker = _broker(required=True, help="The cluster's Redis, as redis://HOST:6379/0.")
queue = click.option(
    "--queue",
    default=DEFAULT_QUEUE,
    metavar="NAME",
    envvar=QUEUE_VARIABLE,
    show_default=True,
    show_envvar=True,
    help="The Celery queue that shards wait in.",
)
wait_for_workers = click.option(
    "--wait-for-workers",
    type=click.FloatRange(0),
    metavar="SECONDS",
    envvar=WAIT_VARIABLE,
    show_envvar=True,
    help="Wait this long without workers: by default 10, or 60 after losing them.",
)
sample = partial(click.option, "--sample", type=click.IntRange(1), metavar="N")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
new_budget = click.option(
    "--new-budget", is_flag=True, help="Start the budget afresh, ignoring earlier spending."
)
detach = click.option("--detach", is_flag=True, help="Go on in the background.")
allow_code = click.option(
    "--allow-code",
    is_flag=True,
    envvar="ROWCALL_ALLOW_CODE",
    help="Let jobs import the Python code that they name.",
)


def cluster(command: Callable[..., None]) -> Callable[..., None]:
    """Add --broker, --queue and --wait-for-workers, which the command gets as `cluster`."""

    @wraps(command)
    def with_cluster(
        *, broker: str | None, queue: str, wait_for_workers: float | None, **others: Any
    ) -> None:
        command(cluster=ClusterOptions(broker, queue, wait_for_workers), **others)

    return broker(queue(wait_for_workers(with_cluster)))


class Exit(IntEnum):
    """The exit codes."""

    FINISHED = 0
    WRONG_JOB = 2
    FAILED = 3
    PAUSED = 4
    INTERRUPTED = 130  # as for any signal, 128 plus its number
    TERMINATED = 143


def _gold_columns(_context: object, _option: object, pairs: tuple[str, ...]) -> dict[str, str]:
    columns = {field: column or field for field, _, column in (p.partition("=") for p in pairs)}
    if len(columns) < len(pairs):
        raise click.BadParameter("Give each field once.")
    return columns


gold = partial(
    click.option,
    "--gold",
    "columns",
    multiple=True,
    callback=_gold_columns,
    metavar="FIELD[=COLUMN]",
    help="A field, and the input column with its right answers. Repeatable.",
)
gold_file = click.option(
    "--gold-file",
    type=click.Path(),
    metavar="FILE",
    help="Read the gold columns from this file instead.",
)
gold_random = click.option(
    "--random",
    is_flag=True,
    help="The rows with gold are a random sample. Adds each label's share.",
)
gold_key = click.option(
    "--key", metavar="COLUMN", help="Joins the gold file; by default, the job's key."
)


@contextmanager
def reaching(path: str) -> Iterator[None]:
    """Explain an output that is out of reach or damaged, such as a bucket without credentials."""
    from json import JSONDecodeError

    from pyarrow import ArrowException

    try:
        yield
    except BrokenPipeError:  # as under `| head`, which click ends quietly
        raise
    except (OSError, ArrowException, JSONDecodeError) as error:
        raise JobError(
            f"Cannot use the files of {path}: {str(error).rstrip('. ')}. "
            "Check the paths, that the files are whole, and that you may use them."
        ) from error


def target(command: Callable[..., None]) -> Callable[..., None]:
    """Take JOB or an output folder, and --as. The command gets them as `published`."""

    @job_or_output
    @variant
    @wraps(command)
    def opening(path: str, name: str | None, **others: Any) -> None:
        trim_process()
        from rowcall.engine.output.files import PublishedFiles

        with reaching(path):
            command(published=PublishedFiles.find(path, name), **others)

    return opening


def given_path() -> str:
    """The JOB|OUTPUT of the command that is running, as the user wrote it."""
    return str(click.get_current_context().params["path"])
