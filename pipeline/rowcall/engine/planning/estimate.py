"""Foresee a run's tokens, cost and time.

Until some rows are answered, tokens are guessed from the size of the requests. From then on they
are fitted to the size of a row's prompt by least squares, with Student's 95% prediction interval
for the sum. It assumes that the rows to send are like the answered ones of the same size.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from rowcall import providers
from rowcall.engine.asking.recorder import AskSpec
from rowcall.engine.asking.routes import Routes
from rowcall.engine.attachments import read_files
from rowcall.engine.budget import Balance
from rowcall.engine.examples.picker import with_stand_ins
from rowcall.engine.planning.survey import Survey, size_of
from rowcall.engine.probing.result import Probe, Refusal
from rowcall.engine.row import Row
from rowcall.errors import Failure
from rowcall.job import Job
from rowcall.providers import Attachment, Usage
from rowcall.storage import Ledger, outcomes

_LEAST_MEASURED = 5
_BYTES_PER_TOKEN = 4
_SMALLEST_CONTEXT_TOKENS = 2048
_MOST_ROWS_WITH_FILES = 40
_GUESSED_TOKENS_PER_FIELD, _GUESSED_FREE_TEXT_TOKENS = 12, 200


class Saving(BaseModel):
    """What another setting would save."""

    rows: int
    tokens: int | None = None
    cost: float | None = None


class Estimate(BaseModel):
    """What a run would send and cost. Its figures are for the rows still to send.

    Intervals hold 95% of the time."""

    rows: int
    to_send: int
    due: dict[str, int]
    not_due: dict[str, int]
    changed_settings: list[str]
    parts: int | None = None  # under `split`: how many parts of those rows are to be sent
    first_request: dict[str, Any] | None = None
    measured_rows: int = 0  # the answered rows that the figures rest on; with none, a rough guess
    tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    example_tokens: int | None = None  # of the input tokens, those of each row's nearest examples
    example_cost: float | None = None
    tokens_interval: tuple[int, int] | None = None
    cost: float | None = None
    cost_interval: tuple[float, float] | None = None
    seconds: float | None = None
    limited_by: str | None = None
    caveat: str | None = None  # why the figures may be too high
    budget: Balance | None = None
    obstacles: list[str] = []  # what this machine lacks for a run, such as a key
    too_long: int = 0  # requests that seem to exceed the model's context
    context_tokens: int | None = None  # the size of that context, if any do
    savings: dict[str, Saving] = {}  # by the setting that would bring each
    upstream: dict[str, Estimate] = {}  # of the earlier jobs of a chain, by their files
    waiting: Estimate | None = None  # for the rows that those have yet to answer, if all are asked
    backfill: Estimate | None = None  # for asking again the rows that `on_change: keep` holds
    probe: Probe | None = None  # if one was asked for

    @property
    def refusal(self) -> Refusal | None:
        """The first that a probe has met, in this job or an earlier one of its chain."""
        probes = (each.probe for each in (*self.upstream.values(), self))
        return next((probe.refusal for probe in probes if probe and probe.refusal), None)


class _Total(NamedTuple):
    value: float
    margin: float = 0

    @property
    def interval(self) -> tuple[float, float]:
        return max(0, self.value - self.margin), self.value + self.margin


def estimate(job: Job, found: Survey, ledger: Ledger) -> Estimate:
    """Estimate a run of the surveyed rows, from the requests that it would make."""
    result = Estimate(
        rows=found.rows,
        to_send=found.due.total(),
        due=found.due,
        not_due=found.not_due,
        changed_settings=found.edits,
    )
    if found.first is None:
        return result
    routes = Routes(AskSpec(_without_code(job), ""))
    first = _as_sent(found, [found.first])
    result.first_request = providers.preview(routes.all[0].model, routes.opening(first))
    if len(found.measured_ids) >= _LEAST_MEASURED:
        (measured,) = outcomes(ledger, found.measured_ids, len(found.measured_ids))
        usage = _measure(result, found, measured.rows)
        latency_s = measured.rows["elapsed"].to_numpy().mean()
    else:
        usage, latency_s = _guess(job, found, routes), 0
    result.input_tokens, result.output_tokens = usage.input_tokens, usage.output_tokens
    result.tokens = usage.input_tokens + usage.output_tokens
    _price(result, job, usage)
    if found.pool:
        _price_examples(result, job, found, routes)
    _time(result, job, latency_s)
    _count_too_long(result, found, routes)
    if found.repeats:
        share = (found.repeats / result.to_send + found.repeat_bytes / (found.due_bytes or 1)) / 2
        cost = result.cost and result.cost * share
        result.savings["dedupe: true"] = Saving(
            rows=found.repeats, tokens=round(result.tokens * share), cost=cost
        )
    return result


def _without_code(job: Job) -> Job:
    builtin = [tool for tool in job.tools if tool not in job.code]
    hooks = dict.fromkeys(("on_request_start", "on_request_end"))
    return job.model_copy(update={"tools": builtin, "validators": [], **hooks})


def _as_sent(found: Survey, rows: list[Row]) -> list[Row]:
    return with_stand_ins(found.pool, rows) if found.pool else rows


def _price_examples(result: Estimate, job: Job, found: Survey, routes: Routes) -> None:
    """Note the part of the input tokens, and of the cost, that the nearest examples make."""

    def tokens(rows: list[Row]) -> int:
        model = routes.all[0].model
        return sum(providers.estimate_tokens(model, routes.opening([row])) for row in rows)

    share = 1 - tokens(found.examples) / (tokens(_as_sent(found, found.examples)) or 1)
    result.example_tokens = round(share * result.input_tokens)
    if price := providers.price_of(job.model, batch=job.mode == "batch"):
        result.example_cost = price.of(Usage(result.example_tokens))


def _guess(job: Job, found: Survey, routes: Routes) -> Usage:
    """Count the tokens of some due rows' real requests, and scale them by all prompts' size."""
    model, rows, examples = routes.all[0].model, found.due.total(), found.examples
    if examples[0].files:
        examples = examples[:_MOST_ROWS_WITH_FILES]
    tokens = 0
    for group in routes.groups(_as_sent(found, examples)):
        files: Sequence[Attachment] = ()
        with suppress(Failure):
            files = read_files(group[0].files)
        tokens += providers.estimate_tokens(model, routes.opening(group, files=files))
    prompt_bytes = sum(size_of(row.prompt, row.files, row.context) for row in examples)
    beside_prompts = tokens - prompt_bytes / _BYTES_PER_TOKEN
    asked = round(beside_prompts / len(examples) * rows + found.due_bytes / _BYTES_PER_TOKEN)
    reply = 0 if job.model.embeds else _GUESSED_FREE_TEXT_TOKENS
    if job.shape:
        reply = _GUESSED_TOKENS_PER_FIELD * len(job.shape.arrow)
    return Usage(max(asked, 0) * routes.usual_requests, reply * rows * routes.usual_requests)


def _count_too_long(result: Estimate, found: Survey, routes: Routes) -> None:
    assert found.first, "there are rows to send"
    model = routes.all[0].model
    beside_prompt = providers.estimate_tokens(model, routes.opening(_as_sent(found, [found.first])))
    own_bytes = size_of(found.first.prompt, found.first.files, found.first.context)
    beside_prompt -= int(own_bytes / _BYTES_PER_TOKEN)
    tokens = np.concatenate(found.due_sizes) / _BYTES_PER_TOKEN + beside_prompt
    limit = providers.context_tokens(model, ask_server=tokens.max() > _SMALLEST_CONTEXT_TOKENS)
    if limit and (over := int((tokens > limit).sum())):
        result.too_long, result.context_tokens = over, limit


def _measure(result: Estimate, found: Survey, answered: pa.Table) -> Usage:
    def total(*columns: str) -> _Total:
        values = sum(answered[name].to_numpy() for name in columns)
        return _project(
            found.measured_bytes, np.asarray(values, float), result.to_send, found.due_bytes
        )

    result.measured_rows = len(answered)
    low, high = total("input_tokens", "output_tokens").interval
    result.tokens_interval = math.floor(low), math.ceil(high)
    parts = (
        round(total(name).value) for name in ("input_tokens", "output_tokens", "cached_tokens")
    )
    usage = Usage(*parts)
    if not answered["cost"].null_count:
        usage.cost_usd = total("cost").value
    return usage


def _project(sizes: np.ndarray, values: np.ndarray, rows: int, total_size: float) -> _Total:
    """The sum of a quantity over other rows, by a straight line on the size of a row's prompt."""
    from scipy.stats import t

    count, spread = len(sizes), sizes - sizes.mean()
    squares = float(spread @ spread)
    slope = float(spread @ values) / squares if squares else 0
    residuals = values - values.mean() - slope * spread
    variance = float(residuals @ residuals) / (count - 2)
    shift = total_size / rows - sizes.mean()
    # The line is uncertain, more so far from the rows measured, and each new row scatters too.
    uncertainty = rows**2 * (1 / count + (shift**2 / squares if squares else 0)) + rows
    margin = t.ppf(0.975, count - 2) * math.sqrt(variance * uncertainty)
    return _Total(max(0, rows * (values.mean() + slope * shift)), margin)


def _price(result: Estimate, job: Job, usage: Usage) -> None:
    live, batch = (providers.price_of(job.model, batch=half) for half in (False, True))
    price = batch if job.mode == "batch" else live
    result.cost = price.of(usage) if price else usage.cost_usd
    if result.cost is not None and result.tokens_interval and result.tokens:
        low, high = (result.cost * end / result.tokens for end in result.tokens_interval)
        result.cost_interval = low, high
    if job.mode != "live" or live is None:
        return
    others = {
        "mode: batch": batch if job.model.vendor.batch_api else None,
        "model.service_tier: flex": providers.flex_price_of(job.model),
    }
    for setting, other in others.items():
        if other and (saved := live.of(usage) - other.of(usage)) > 0:
            result.savings[setting] = Saving(rows=result.to_send, cost=saved)


def _time(result: Estimate, job: Job, latency_s: float) -> None:
    limits = job.limits
    bounds: Sequence[tuple[str, float, float | None]] = (
        ("rpm", 60 * result.to_send * job.samples / job.rows_per_request, limits.rpm),
        ("tpm", 60 * result.tokens, limits.tpm),
        ("input_tpm", 60 * result.input_tokens, limits.input_tpm),
        ("output_tpm", 60 * result.output_tokens, limits.output_tpm),
        ("concurrency", latency_s * result.to_send, limits.concurrency),
    )
    times = [(work / limit, f"limits.{name}") for name, work, limit in bounds if limit and work]
    if times and job.mode == "live":
        result.seconds, result.limited_by = max(times)
