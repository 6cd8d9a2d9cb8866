"""Follow the outstanding batches: find those whose creation is in doubt, and collect the ended.

No Batch API makes a repeated create call harmless, so none is repeated. The intent is stored
first. If the process dies or the reply is lost, the account's newer batches are searched. At OpenAI
and Azure, ours is known by its uploaded file. At Anthropic, a batch has no label, so one of the
same size is waited for and then known by the ids in its results.
"""

from __future__ import annotations

import time
from contextlib import aclosing, suppress

from rowcall.backends.batch.client import BatchClient, BatchClients
from rowcall.backends.batch.collect import collect
from rowcall.backends.batch.state import BatchState
from rowcall.backends.batch.store import SubmittedBatch
from rowcall.errors import Failure, Kind, Paused, ReasonCode
from rowcall.providers.batch import Batch, BatchApi, NotFound


class BatchPoller:
    """Looks at each outstanding batch in turn, and with `cancelling`, cancels it."""

    def __init__(self, state: BatchState, clients: BatchClients, *, cancelling: bool) -> None:
        self._state, self._clients, self._cancelling = state, clients, cancelling
        self._seen: dict[str, Batch] = {}  # these three by batch
        self._doubted_at: dict[str, float] = {}
        self._suspects: dict[str, list[str]] = {}
        self._strangers: set[tuple[str, str]] = set()

    def accepted(self, submitted: SubmittedBatch) -> bool:
        """Whether the provider seems to have taken it, so that the next may follow."""
        batch = self._seen.get(submitted.name)
        return not batch.checking if batch else bool(self._suspects.get(submitted.name))

    @property
    def activity(self) -> str:
        batches = list(self._state.outstanding)
        if not batches:
            return "waiting for room in the provider's queue"
        answered = sum(self._seen[o.name].answered for o in batches if o.name in self._seen)
        size = sum(each.size for each in batches)
        doubt = "" if all(each.id for each in batches) else ", confirming that one was created"
        return (
            f"{'cancelling' if self._cancelling else 'waiting for'} "
            f"{len(batches)} {'batch' if len(batches) == 1 else 'batches'}: "
            f"{answered:,} of {size:,} requests answered{doubt}"
        )

    async def look(self, submitted: SubmittedBatch) -> None:
        client = self._clients.of(submitted)
        api = client.apis[submitted.route]
        try:
            batch = await (api.get(submitted.id) if submitted.id else self._find(client, submitted))
            if batch is None:
                return
            self._seen[submitted.name] = batch
            if batch.ended:
                await collect(self._state, client, submitted, batch)
            elif self._cancelling and batch.cancellable:
                await self._cancel(api, submitted, batch)
        except NotFound as missing:
            raise Paused(
                f"{missing} Use a key of the project that made the batch. If the provider no "
                f"longer has it, delete {self._state.store.file(submitted)} to ask its rows again.",
                ReasonCode.KEY,
            ) from missing

    async def _cancel(self, api: BatchApi, submitted: SubmittedBatch, batch: Batch) -> None:
        submitted.cancelled = True
        await self._state.save(submitted)
        try:
            await api.cancel(batch.id)
        except Failure:
            if (await api.get(batch.id)).cancellable:  # it may have ended just now
                raise

    async def _find(self, client: BatchClient, submitted: SubmittedBatch) -> Batch | None:
        """Search the newer batches for ours, and give it up only once none of them can be it."""
        api = client.apis[submitted.route]
        state, began = self._state, time.monotonic()
        doubted_s = began - self._doubted_at.setdefault(submitted.name, began)
        known, suspects = {each.id for each in state.outstanding}, []
        for batch in await api.newer_than(submitted.after_id, submitted.after_time):
            if batch.id in known or (submitted.name, batch.id) in self._strangers:
                continue
            if ours := await _is_own(api, submitted, batch):
                submitted.id = batch.id
                await state.save(submitted)
                return batch
            if ours is None:
                suspects.append(batch.id)
            else:
                self._strangers.add((submitted.name, batch.id))
        self._suspects[submitted.name] = suspects
        if suspects and self._cancelling:
            raise Paused(
                f"The reply to a batch's creation was lost. {' or '.join(suspects)} may be that "
                "batch or someone else's, which shows only when it ends. Run this again later, "
                "or first cancel it in the provider's console if you know it to be this job's.",
                ReasonCode.BATCH_PENDING,
            )
        # The provider may still be at work on the call, and a batch may be listed late.
        if not suspects and doubted_s > client.timeout_s:
            if submitted.login not in (None, api.login):
                raise NotFound("A batch may have been created under another key or project.")
            await state.close(submitted)
            state.came_to_nothing("was never created")
        return None


async def _is_own(api: BatchApi, submitted: SubmittedBatch, batch: Batch) -> bool | None:
    """Whether a listed batch is the one that we submitted, or None while that is unknown."""
    if submitted.upload:
        return batch.upload == submitted.upload
    if batch.size != submitted.size:
        return False
    if not batch.ended:
        return None
    async with aclosing(api.results(batch)) as lines:
        with suppress(StopAsyncIteration):
            return (await anext(lines)).name.startswith(submitted.name)
    if batch.answered:
        raise Failure(Kind.TRANSPORT, f"The results of batch {batch.id} were not served")
    return False  # whoever's it was, nothing was run or paid for
