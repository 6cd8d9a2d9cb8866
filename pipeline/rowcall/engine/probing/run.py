"""The part of a run that a probe needs: it finds the due rows, and publishes nothing."""

from __future__ import annotations

import asyncio
from contextlib import suppress

from rowcall.engine.budget import BudgetLedger
from rowcall.engine.context import RunContext
from rowcall.engine.examples.picker import ExamplePicker
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.planning.job_input import JobInput
from rowcall.engine.planning.plan import Plan
from rowcall.engine.strategy import Strategy, row_states
from rowcall.flow import Stopped
from rowcall.storage import Index


async def ask_one(
    job_input: JobInput, published: PublishedFiles, strategy: Strategy, context: RunContext
) -> None:
    """Offer the due rows to the context's backend, which takes one. The output must be locked.

    A first cancellation waits for the request in flight, so that its answer is kept.
    """
    await _begin(job_input, published, context)
    asking = asyncio.create_task(_offer_due_rows(job_input, strategy, context))
    try:
        await asyncio.shield(asking)
    except asyncio.CancelledError:
        context.stop.set()
        await asking
        raise


async def _begin(job_input: JobInput, published: PublishedFiles, context: RunContext) -> None:
    """Bring the ledger up to date, and give the context its budget."""
    job, ledger, backend = job_input.job, context.ledger, context.backends[0]
    await asyncio.to_thread(ledger.open)
    context.number = await asyncio.to_thread(ledger.next_run_number)
    await backend.recover(context)
    if job.has_code_digest:
        ledger.code = await backend.code_digest(job, context)
    if job.budget:
        context.budget = await asyncio.to_thread(BudgetLedger.of, job.budget, published)
    if pool := job_input.pool(job):
        context.examples = ExamplePicker(pool, ledger.paths.example_vectors)


async def _offer_due_rows(job_input: JobInput, strategy: Strategy, context: RunContext) -> None:
    """Offer the due rows as a retry does, which asks the job's own model and trains nothing."""

    def make_plan() -> Plan:
        job_input.accumulate(strategy.other_columns)
        context.ledger.prune_steps()
        strategy.recall(job_input.renderer, context.ledger)
        states_of = row_states(strategy, Index(context.ledger))
        return Plan(job_input.renderer, states_of, run=context.number)

    with suppress(Stopped):
        await strategy.retry(await asyncio.to_thread(make_plan), context, job_input.job)
