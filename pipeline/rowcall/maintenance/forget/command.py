"""Forget rows, in steps that can be killed anywhere and taken again.

The keys are stored first and deleted last, so a later `forget` of any rows finishes the work. In
between, whatever helps to find something else is erased after it: the ledger after the lists of
ids, and the tables, from which rows are rendered, after the ledger.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Iterator, Set
from functools import partial

import numpy as np
from filelock import FileLock

from rowcall.backends.batch.backend import BatchBackend
from rowcall.backends.cluster.broker import Broker
from rowcall.backends.cluster.coordinator.recovery import recover
from rowcall.engine.accumulate import Accumulated
from rowcall.engine.chains.readers import other_outputs
from rowcall.engine.output.files import PublishedFiles
from rowcall.errors import JobError, Paused, ReasonCode
from rowcall.job import Job
from rowcall.maintenance.forget import traces
from rowcall.maintenance.forget.answers import AnswerErasure, RelatedRecords
from rowcall.maintenance.forget.embeddings import erase_embeddings
from rowcall.maintenance.forget.output import JobOutput
from rowcall.maintenance.forget.receipt import Receipt
from rowcall.maintenance.forget.requests import Requests
from rowcall.storage import Ledger, lock_output, seal_leftovers
from rowcall.storage.records import hash_key

_AGAIN = "The rows are not yet forgotten. The same command finishes the work."


async def forget(
    published: PublishedFiles, job: Job | None, keys: Collection[str], broker: str | None = None
) -> Receipt:
    """Erase the rows with these keys from the whole output. Raises JobError.

    `job` is as for `JobOutput`. `broker` is the whole URL of the Redis of a run that was killed.
    """
    ledger, losses = published.ledger, list[Paused]()
    try:
        await asyncio.to_thread(JobOutput, published, job)  # to refuse before the lock is made
        async with lock_output(ledger, losses.append):
            await asyncio.to_thread(ledger.open)
            await _gather_records(ledger, broker)
            # A snapshot takes no lock on the output, and would write the rows to `partial` again.
            with FileLock(ledger.paths.snapshot_lock):
                forgetting = await asyncio.to_thread(_Forgetting, published, job, set(keys))
                steps = forgetting.steps()
                while step := await asyncio.to_thread(next, steps, None):
                    if losses:
                        raise losses[0]
                    await asyncio.to_thread(step)
            return forgetting.receipt
    except Paused as paused:
        raise JobError(f"{paused} {_AGAIN}", reason_code=paused.reason_code) from paused
    except OSError as error:
        raise JobError(
            f"Cannot change the files of {ledger.output}: {error}. {_AGAIN}",
            reason_code=ReasonCode.STORAGE,
        ) from error


async def _gather_records(ledger: Ledger, broker: str | None) -> None:
    """Bring into the ledger every record that is still on its way there."""
    if batches := await asyncio.to_thread(BatchBackend.outstanding, ledger):
        raise JobError(
            f"The job has {batches}, whose answers would bring the rows back. "
            "Collect them first, with `rowcall run` or `rowcall cancel`.",
            reason_code=ReasonCode.HELD,
        )
    # Unlike a run, this must not give up on a Redis that it cannot reach.
    noted = await asyncio.to_thread(ledger.paths.broker.read_json)
    given = Broker(broker) if broker else None
    try:
        await recover(ledger, given if str(given) == noted else noted and Broker(noted))
    except Paused as paused:
        raise JobError(
            f"Redis may hold answers of a run that was killed. {paused} Give its whole URL with "
            "--broker. If that Redis is gone for good, run `rowcall cancel` first.",
            reason_code=paused.reason_code,
        ) from paused
    await asyncio.to_thread(seal_leftovers, ledger)


class _Forgetting:
    """One `forget`, of an output that is locked and whose ledger has all its records."""

    def __init__(self, published: PublishedFiles, job: Job | None, keys: Set[str]) -> None:
        self._output, self._ledger = JobOutput(published, job), published.ledger
        self._unfinished = set(self._ledger.paths.forgetting.read_json() or ())
        self._keys = self._unfinished | keys
        self.receipt = Receipt(keys=len(self._keys))

    def steps(self) -> Iterator[Callable[[], object]]:
        """The steps that write, in order. Each must be taken before the next is asked for."""
        output, paths, keys = self._output, self._ledger.paths, self._keys
        if not keys:
            return
        for folder in output.folders if self._unfinished else ():
            yield partial(folder.catch_up, self._unfinished)
        requests, answers = self._survey()
        yield partial(paths.forgetting.write_json, sorted(keys))
        yield partial(traces.delete_caches, output)
        yield partial(traces.erase_unfinished_work, self._ledger, answers.is_erased)
        yield partial(traces.erase_ids, output, answers.is_gone)
        yield answers.store_copies
        for segment in answers.segments():
            yield partial(answers.erase_from, segment)
        yield partial(self._erase_embeddings, requests)
        # All of them, since an example need not name its row. The next run embeds them for free.
        yield partial(paths.example_vectors.unlink, missing_ok=True)
        yield partial(paths.file_digests.unlink, missing_ok=True)
        for name in sorted(Accumulated.names(self._ledger)):
            # With no rows, it may still have the files of a first run that was killed.
            key = output.accumulated[name].key if name in output.accumulated else output.key
            yield partial(Accumulated(self._ledger, name, key, ()).erase, keys)
        for folder in output.folders:
            yield partial(folder.erase, keys)
        yield partial(traces.erase_messages, output)
        yield partial(traces.delete_half_written, output)
        yield paths.forgetting.delete

    def _survey(self) -> tuple[Requests, AnswerErasure]:
        """Find the rows and their records, and fill in the receipt."""
        output, keys, receipt = self._output, self._keys, self.receipt
        self._rows, in_input, found = [], set[str | None](), set[str | None]()
        for table in output.all_rows():
            if rows := table.only(keys):
                self._rows.append(rows)
                found |= (own := rows.key_values())
                if any(table is each for each in output.inputs.values()):
                    in_input |= own
        requests, hashes = Requests(output), np.unique(np.fromiter(map(hash_key, keys), np.int64))
        related = RelatedRecords(self._ledger, hashes, requests.of(self._rows))
        settings = related.table["settings"].drop_nulls().unique().to_list()
        twins = requests.twins(output.live_rows(), related.requests, settings, but=keys)
        answers = AnswerErasure(related, twins)

        linked = set(related.table["key_hash"].unique())
        unseen = keys - found - self._unfinished
        receipt.not_found = sum(hash_key(key) not in linked for key in unseen)
        receipt.answers, receipt.shared = answers.erased, answers.shared
        receipt.unlinked, receipt.in_input = answers.unlinked, len(in_input)
        self._note_what_is_out_of_reach()
        return requests, answers

    def _note_what_is_out_of_reach(self) -> None:
        output, receipt, paths = self._output, self.receipt, self._ledger.paths
        receipt.input_unread = not next(iter(output.inputs.values()))
        receipt.chain = other_outputs(output.variants[0].job)
        corrections = {variant.job.corrections for variant in output.variants}
        if paths.default_corrections.is_file():
            corrections.add(paths.default_corrections.url)
        receipt.corrections = sorted(filter(None, corrections))
        receipt.used_redis = paths.broker.exists()
        receipt.embeddings_folder = str(paths.all_embeddings)
        receipt.local_folder = str(paths.local) if self._ledger.output.remote else None
        for folder in output.folders:
            if any(file.rows and not file.key for file in folder.results().values()):
                receipt.unsearched.append(folder.published.folder.url)

    def _erase_embeddings(self, requests: Requests) -> None:
        columns = {each["cascade"].get("text") for each in requests.cascades}
        counts = erase_embeddings(self._output, columns, self._rows, self._keys)
        self.receipt.embeddings, self.receipt.unlinked_embeddings = counts
