"""Where a job stands, from the files in its output alone."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel, Field, SkipValidation

from rowcall.engine.backend import Outstanding
from rowcall.engine.budget import Balance, BudgetLedger
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.heartbeat import Heartbeat, observe
from rowcall.engine.output.summary import Summary
from rowcall.errors import ReasonCode
from rowcall.job import Budget, JobFile
from rowcall.job.chain import upstream_jobs
from rowcall.report.snapshot import is_behind
from rowcall.report.terminal import harmless, one_line, partition_changes, row_counts, spending
from rowcall.runner import outstanding
from rowcall.schedule.ticks import TickHistory
from rowcall.storage import Location
from rowcall.storage.layout import PARTIAL, SAMPLE, OutputPaths

_RESUME = "Its answers are kept, and `rowcall run` resumes it."
_MEANINGS = {
    "new": "Not run yet.",
    "running": "Running",
    "silent": "Silent: the process is there, but is stuck or suspended.",
    "killed": f"Killed. {_RESUME}",
    "unpublished": f"The last run has not written its results. {_RESUME}",
    "refused": "The last run was refused, and sent nothing.",
    "finished": "Finished.",
    "failed": "Finished, with more failures than `tolerate` allows.",
    "paused": f"Paused. {_RESUME}",
    "interrupted": f"Interrupted. {_RESUME}",
}
STATES = tuple(_MEANINGS)


class Status(BaseModel, arbitrary_types_allowed=True):
    """Where a job stands, as `rowcall status --json` prints it."""

    output: str
    state: str = "new"  # one of `STATES`
    run: Heartbeat | None = None  # one that has not ended
    results: Summary | None = None  # of the last run that ended
    held_back: bool = False  # they are in `partial`, and the published files are older
    refusal: str | None = None  # why the latest run did not start
    reason_code: ReasonCode | None = None  # why the latest run did not finish
    retryable: bool = False
    budget: Balance | None = None  # that of the latest run, as it stands now
    other_run: str | None = None  # the folder of another variant that is running
    batches: int = 0
    shards: int = 0
    outstanding: list[SkipValidation[Outstanding]] = Field([], exclude=True)
    schedule: TickHistory | None = None
    upstream: dict[str, Status] = {}  # of the earlier jobs of a chain, by their files

    @property
    def busy(self) -> bool:
        return self.state in ("running", "silent")


def upstream_of(path: str, published: PublishedFiles) -> dict[str, PublishedFiles]:
    """The results of the earlier jobs of a job file's chain, by their files."""
    if (own := JobFile.at(path)) is None:
        return {}
    with own.locating():
        earlier = upstream_jobs(own.job())
    start = published.last_start() if earlier else None
    name = SAMPLE if published.name == SAMPLE or (start and start.sample) else None
    return {str(file.path): PublishedFiles(Location(job.output), name) for file, job in earlier}


def status_of(published: PublishedFiles) -> Status:
    ledger, status = published.ledger, Status(output=published.folder.url)
    # The run is looked at first: if it ends meanwhile, its summary is there to be read.
    if seen := observe(ledger):
        liveness, beat = seen
        running = _variant_of(beat.pid, published)
        if running.name == published.name:
            status.state, status.run = seen
        elif liveness == "running":
            status.other_run = running.folder.url
    if published.summary_file.is_file():
        status.results = published.summary()
    if unfinished := _unfinished_backfill(published):
        status.results, status.held_back = unfinished, True
    if status.run is None:
        if refusal := published.last_refusal():
            status.state, status.refusal = "refused", refusal.reason
            status.reason_code, status.retryable = refusal.reason_code, refusal.retryable
        elif not unfinished and is_behind(published):
            status.state = "unpublished"
        elif results := status.results:
            status.state = results.outcome
            status.reason_code, status.retryable = results.reason_code, results.retryable
    if status.state in ("killed", "unpublished"):
        status.reason_code, status.retryable = ReasonCode.INTERRUPTED, True
    status.budget = _balance(published)
    status.outstanding = outstanding(ledger)
    counts = {work.noun: work.number for work in status.outstanding}
    status.batches, status.shards = counts.get("batches", 0), counts.get("shards", 0)
    if note := ledger.paths.schedule.read_json():
        status.schedule = TickHistory.model_validate(note)
    return status


def _balance(published: PublishedFiles) -> Balance | None:
    start = published.last_start()
    if start is None or not start.job.get("budget"):
        return None
    return BudgetLedger.of(Budget.model_validate(start.job["budget"]), published).balance()


def _variant_of(pid: int, default: PublishedFiles) -> PublishedFiles:
    """The variant that this process last began to run."""
    starts = {each: each.last_start() for each in default.variants()}
    begun = {each: start.at for each, start in starts.items() if start and start.pid == pid}
    return max(begun, key=begun.__getitem__, default=default)


def _unfinished_backfill(published: PublishedFiles) -> Summary | None:
    """The latest run's summary, if that run kept its results out of the published files."""
    start = published.last_start()
    stored = OutputPaths(published.folder, PARTIAL).summary_file.read_json()
    if not (start and start.number and stored):
        return None
    summary = Summary.model_validate(stored)
    return summary if summary.run.number == start.number else None


def describe_status(status: Status) -> str:
    jobs = [[("Job", file), *_facts(each)] for file, each in status.upstream.items()]
    jobs.append(list(_facts(status)))
    parts = ("\n".join(f"{label:<10}{text}" for label, text in facts) for facts in jobs)
    return harmless("\n\n".join(parts))


def _facts(status: Status) -> Iterator[tuple[str, str]]:
    meaning = _MEANINGS.get(status.state, "A snapshot.")
    if status.run and status.state == "running":
        meaning += f": {status.run.progress.activity}." if status.run.progress.activity else "."
    yield "Output", status.output
    yield "State", meaning
    if status.run:
        yield from _run(status.run, live=status.state == "running")
    if status.refusal:
        yield "Reason", one_line(status.refusal, 500)
    if status.results:
        earlier = bool(status.run or status.refusal or status.state == "unpublished")
        yield from _results(status.results, earlier=earlier)
    if status.held_back:
        yield "Results", f"In {PARTIAL}/. The published files are of earlier settings."
    if status.budget:
        yield "Budget", str(status.budget)
    collect = "" if status.busy or status.other_run else ". `rowcall run` collects them."
    for work in status.outstanding:
        yield work.noun.capitalize(), f"{work.number:,} {work.place}{collect}"
    if status.other_run:
        yield "Also", f"A run that publishes to {status.other_run} holds this output."
    if status.schedule:
        yield from _ticks(status.schedule)


def _run(post: Heartbeat, *, live: bool) -> Iterator[tuple[str, str]]:
    progress, tally, rate = post.progress, post.progress.tally, post.rows_per_second
    share = progress.settled / max(progress.rows, 1)
    yield "Process", f"{post.pid} on {post.host}" + ("" if live else f", last seen {_ago(post.at)}")
    yield (
        "Progress",
        f"{progress.settled:,} of {progress.rows:,} rows ({int(share * 100)}%): {tally.ok:,} ok, "
        f"{tally.failed:,} failed, {progress.skipped:,} needed no request",
    )
    if live and rate:
        left = timedelta(seconds=round(max(progress.rows - progress.settled, 0) / rate))
        yield "Speed", f"{rate:,.1f} rows/s, about {left} to go"
    yield "Spent", spending(tally.usage, tally.usage.cost_usd)


def _results(summary: Summary, *, earlier: bool) -> Iterator[tuple[str, str]]:
    written = _ago(datetime.fromisoformat(summary.finished_at))
    yield "Earlier" if earlier else "Rows", f"{row_counts(summary)}, written {written}"
    if earlier:
        return
    if summary.partitions:
        yield "Changes", f"Partitions: {partition_changes(summary.partitions)}"
    if summary.reason:
        yield "Reason", one_line(summary.reason, 500)
    if kinds := [f"{group.rows:,} {kind}" for kind, group in summary.failures.items()]:
        yield "Failures", f"{', '.join(kinds)}. `rowcall errors` shows them."
    yield "Spent", spending(summary, summary.cost)


def _ticks(note: TickHistory) -> Iterator[tuple[str, str]]:
    tick, failure = note.last_tick, note.last_failure
    if tick and tick != failure:
        ending = "finished" if tick.ended_at else "has not ended"
        yield "Schedule", f"The last tick began {_ago(tick.started_at)} and {ending}."
    if failure:
        which = "The last tick" if failure == tick else "An earlier tick"
        yield "Schedule", f"{which} FAILED {_ago(failure.started_at)}, with exit {failure.exit}:"
        yield from (("", one_line(line, 200)) for line in failure.message.splitlines()[-5:])


def _ago(moment: datetime) -> str:
    seconds = max((datetime.now(UTC) - moment).total_seconds(), 0)
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit} ago"
    return f"{seconds:.0f} s ago"
