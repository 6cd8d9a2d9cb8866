"""Read a run while it lasts, or after it was killed: without the lock, and changing nothing."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.heartbeat import posted_progress
from rowcall.engine.output.history import interrupted_since
from rowcall.engine.output.publish import InputChanged, publish
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Plan
from rowcall.engine.progress import Tally
from rowcall.errors import JobError, Paused
from rowcall.job import Job
from rowcall.runner import strategy_for
from rowcall.storage import Ledger, Location
from rowcall.storage.layout import PARTIAL
from rowcall.storage.records import from_lines

log = logging.getLogger(__name__)


def last_job(published: PublishedFiles) -> tuple[Job, int | None]:
    """The job as it was last run, with any --set, and the size of its sample."""
    start = published.last_start()
    settings = start.job if start else published.summary().job
    try:
        job = Job.from_stored(settings | {"output": published.ledger.output.url})
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        raise JobError(f"The settings of {published.folder} cannot be read: {problem}") from error
    return job, start.sample if start else None


def is_behind(published: PublishedFiles) -> bool:
    """Whether the ledger may hold answers that the published files lack."""
    if (start := published.last_start()) is None:
        return False
    if not published.summary_file.is_file():
        return True
    unended, _ = posted_progress(published.ledger) or (None, None)
    last = published.summary().run.number
    # SIGTERM may end a run before it has noted its start.
    return unended == start.pid or start.number > last or interrupted_since(published, last)


def warn_if_behind(published: PublishedFiles) -> None:
    """For a command that reads the published files themselves, and no snapshot."""
    if published.summary_file.exists() and is_behind(published):
        log.warning(
            f"The results in {published.folder} are those of an earlier run: the latest has not "
            "written its own there. `rowcall status` tells where it stands."
        )


class Snapshot:
    """A variant's job and input, over the records that there are at this moment.

    With `partitions`, it reads only those of the input, and any that are changed or due.
    """

    def __init__(
        self, published: PublishedFiles, scratch: Location, partitions: Collection[str] | None
    ) -> None:
        self.job, sample = last_job(published)
        self._published = copy(published)
        self.ledger = self._published.ledger = _FrozenLedger(published.ledger, scratch)
        if start := published.last_start():
            self.ledger.code = start.code
        self.input = JobInput(self.job, published, sample, partitions=partitions).accumulated()
        self.strategy = strategy_for(self.job, self._published)
        self.strategy.recall(self.input.renderer, self.ledger)

    def publish(self, folder: Location) -> PublishedFiles:
        """Write the run's usual files to `partial` in the folder."""
        into = self._published.partial(folder)
        summary = publish(Plan(self.input.renderer), self.input, self.strategy, into).summary
        summary.describe(self.job, Tally())
        summary.outcome = "snapshot"
        into.summary_file.write_json(summary.model_dump(mode="json"))
        return into


@contextmanager
def snapshot(
    published: PublishedFiles, partitions: Collection[str] | None = None
) -> Iterator[Snapshot]:
    with tempfile.TemporaryDirectory() as scratch:
        taken = Snapshot(published, Location(scratch), partitions)
        try:
            yield taken
        except Paused as trouble:
            # Nothing is paused by a look, and `clean` may have replaced a segment under it.
            if isinstance(trouble, InputChanged) or taken.ledger.was_rewritten():
                raise JobError("The input or the ledger changed meanwhile. Try again.") from trouble
            raise JobError(str(trouble)) from trouble


def publish_partial(published: PublishedFiles) -> PublishedFiles:
    """Publish the answers so far to `partial` in the variant's folder."""
    try:
        # Two at once would stage their files under the same names.
        with snapshot(published) as taken, FileLock(published.ledger.paths.snapshot_lock):
            return taken.publish(published.folder)
    except OSError as error:
        raise JobError(f"Cannot write to {published.folder / PARTIAL}: {error}") from error


@contextmanager
def up_to_date(published: PublishedFiles) -> Iterator[PublishedFiles]:
    """The published files or, if they are behind the ledger, a temporary snapshot of it."""
    if not is_behind(published):
        yield published
        return
    with tempfile.TemporaryDirectory() as folder, snapshot(published) as taken:
        yield taken.publish(Location(folder))


class _FrozenLedger(Ledger):
    """The ledger's segments, and copies of the records that are on their way into it."""

    def __init__(self, ledger: Ledger, scratch: Location) -> None:
        super().__init__(ledger.output)
        # A run writes a segment before it deletes what it was made from. So with the segments
        # listed last, a record may be seen twice, and counts once, but is never missed.
        for page in self.paths.journal.glob("*.jsonl"):
            with suppress(FileNotFoundError):
                records = from_lines(page.read_bytes().splitlines())
                (scratch / page.name).write_table(records)
        for file in self.paths.sealed_shards.files():
            with suppress(FileNotFoundError):
                Path((scratch / file.name).path).write_bytes(file.read_bytes())
        self._listed, self._copies = ledger.segments(), list(scratch.files())

    def segments(self) -> list[Location]:
        return self._listed + self._copies

    def was_rewritten(self) -> bool:
        return not set(self._listed) <= set(super().segments())
