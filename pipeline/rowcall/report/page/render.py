"""Gather the page's parts, among them its savings, and fill its template."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from importlib.resources import files
from typing import TYPE_CHECKING, NamedTuple

import pyarrow.compute as pc
from markupsafe import Markup

from rowcall import providers
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.output.summary import Summary
from rowcall.errors import JobError, Kind
from rowcall.job import Job
from rowcall.report.commands import Commands
from rowcall.report.failures import failures_of
from rowcall.report.page import charts
from rowcall.report.page.sample import RowSampler
from rowcall.report.page.state import state_of
from rowcall.report.page.templates import environment, stylesheet
from rowcall.report.snapshot import up_to_date
from rowcall.report.status import Status, status_of
from rowcall.report.tables import read_published
from rowcall.report.terminal import dollars

if TYPE_CHECKING:
    import polars as pl

    from rowcall.report.scores import Gold, Score


def page_of(published: PublishedFiles, path: str, gold: Gold | None = None) -> str:
    """Render the page for a variant's results so far. `path` is the job file or folder given."""
    status = status_of(published)
    title = " / ".join(filter(None, [published.ledger.output.name, published.name]))
    with up_to_date(published) as current:
        return _render(current, title, status, Commands(published, path), gold)


def _render(
    published: PublishedFiles, title: str, status: Status, commands: Commands, gold: Gold | None
) -> str:
    summary = published.summary()
    job, failures = Job.from_stored(summary.job), failures_of(published)
    distributions = charts.distributions(published, job)
    scores: dict[str, Score] = {}
    scored: dict[str, pl.DataFrame] = {}
    why_unscored = None
    if gold or job.corrections:
        from rowcall.report.scores import Gold, evaluate_rows  # which load polars and scipy

        try:
            scores, scored = evaluate_rows(published, gold or Gold({}))
        except JobError as error:
            if gold:
                raise
            why_unscored = str(error)  # nobody asked for scores, so the page does without
    sampler = RowSampler(published, job, commands, distributions, scores, scored)
    style, script = stylesheet(), files(__package__).joinpath("page.js").read_text()
    template = environment().get_template("page.html")
    return template.render(
        title=title,
        job=job,
        summary=summary,
        state=state_of(status, summary, commands),
        commands=commands,
        written=datetime.fromisoformat(summary.finished_at),
        distributions=distributions,
        timeline=charts.timeline(published),
        failures=[(each, commands.remedy(Kind(each.kind))) for each in failures],
        savings=list(savings(published, job, summary)),
        scores=scores,
        why_unscored=why_unscored,
        sample=sampler.sample(summary.rows, failures),
        style=Markup(style),
        script=Markup(script),
        # Were any text to get past escaping, it could still run nothing and fetch nothing.
        policy=f"default-src 'none'; style-src {content_hash(style)}; "
        f"script-src {content_hash(script)}; img-src data:; base-uri 'none'; form-action 'none'",
    )


def content_hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"


class CostSaving(NamedTuple):
    """One way of spending less, and what it saved, in words."""

    means: str
    amount: str
    detail: str


def savings(published: PublishedFiles, job: Job, summary: Summary) -> Iterator[CostSaving]:
    """What each way of spending less has saved."""
    if cached := summary.cached_tokens:
        saved, share = summary.saved_by_caching, cached / max(summary.input_tokens, cached)
        detail = f"The provider's cache served {share:.0%} of the input tokens."
        yield CostSaving("Prompt cache", dollars(saved) if saved else f"{cached:,} tokens", detail)
    if job.dedupe and (shared := _shared_rows(published, summary)):
        yield CostSaving("Dedupe", f"{shared:,} calls", "These rows share an equal row's answer.")
    if job.mode == "batch":
        live, batch = (providers.price_of(job.model, batch=flag) for flag in (False, True))
        off = f"{1 - batch.input / live.input:.0%} off" if live and live.input and batch else "On"
        yield CostSaving("Batch API", off, "For the rows that were asked in batches.")
    if job.model.tier == "flex" and (share := job.model.vendor.tiers.get("flex", 1)) < 1:
        yield CostSaving("Flex tier", f"{1 - share:.0%} off", "For the rows that it served.")
    size = summary.packing.size if summary.packing else job.pack
    if isinstance(size, int) and size > 1:
        yield CostSaving("Packing", f"{size} a request", "Rows share one copy of the instructions.")
    if cascade := summary.cascade:
        yield CostSaving("Cascade", f"{cascade.calls_saved:,} calls", " ".join(cascade.lines()))


def _shared_rows(published: PublishedFiles, summary: Summary) -> int:
    """Count the rows that took an equal row's answer, and so made no request."""
    cheap = summary.cascade.stage if summary.cascade else ""
    shares = (pc.field("_status") == "ok") & (pc.field("_attempts") == 0)
    tables = read_published(published.results, ["_status", "_attempts", "_model"])
    return sum(len(table.filter(shares & (pc.field("_model") != cheap))) for table in tables)
