"""The other cheap stage: a cheaper model is asked the job's own question, with probabilities."""

from __future__ import annotations

import asyncio

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.special import logit

from rowcall.askers.probabilities.slots import spelling
from rowcall.errors import Kind
from rowcall.job import Job
from rowcall.strategies.cascade.audit import NO_LABEL
from rowcall.strategies.cascade.codebook import Codebook
from rowcall.strategies.cascade.predictions import Predictions, concatenate, predictions_from
from rowcall.strategies.cascade.spool import RowSpool

_MAX_P = 1 - 1e-9
_LOG_ODDS_PER_MARGIN = 10  # puts margins on the classifier's scale
_TRANSIENT = pa.array([kind.value for kind in Kind if kind.transient])


class DraftPredictor:
    """A `Predictor` that asks a cheaper model.

    Its answers are ordinary records under `ids`, so none is paid for twice.
    """

    pool_rows = 2048
    max_examples = 1024

    def __init__(self, spool: RowSpool, job: Job, codebook: Codebook, ids: np.ndarray) -> None:
        self._spool, self._job, self._codebook, self._ids = spool, job, codebook, ids
        self._tried = np.zeros(len(ids), bool)
        self._options = pa.array(
            f"{field}\0{spelling(label)}"
            for field, labels in codebook.labels.items()
            for label in labels
        )

    async def fit_unlabelled(self, rows: np.ndarray) -> None:
        pass

    async def fit(self, rows: np.ndarray, answers: np.ndarray) -> Predictions:
        return await self.predict(rows)

    async def predict(self, rows: np.ndarray) -> Predictions:
        predictions, unasked = await asyncio.to_thread(self._read, rows)
        if not len(wanted := rows[unasked & ~self._tried[rows]]):
            return predictions
        spool, context = self._spool, self._spool.context
        before = context.doing
        context.announce(f"asking {self._job.model.name} for {len(wanted):,} rows")
        self._tried[wanted] = True
        await spool.send(self._job, spool.flags(wanted), self._ids, counts_rows=False)
        context.announce(before)
        return (await asyncio.to_thread(self._read, rows))[0]

    async def diverse_rows(self, rows: np.ndarray, count: int) -> np.ndarray:
        return rows[:count]

    def _read(self, rows: np.ndarray) -> tuple[Predictions, np.ndarray]:
        """The stored drafts, and flags for the rows that could yet get one."""
        predictions, unasked = [], []
        for found in self._spool.read(self._ids[rows]):
            predictions.append(self._predictions(found))
            final = pc.not_equal(found["status"], "pending").fill_null(False).to_numpy()
            unasked.append(~final | pc.is_in(found["kind"], _TRANSIENT).to_numpy())
        return concatenate(predictions), np.concatenate(unasked)

    def _predictions(self, found: pa.Table) -> Predictions:
        """Make predictions of drafts. A margin is the log odds of the least likely choice."""
        sizes, stored = self._codebook.sizes, found["probabilities"].combine_chunks()
        guesses = self._codebook.encode(found["answer"])
        entries, owner = stored.flatten(), pc.list_parent_indices(stored).to_numpy()
        p = entries.field("p").fill_null(0).to_numpy()
        chosen = entries.field("chosen").fill_null(False).to_numpy(zero_copy_only=False)
        least = np.full(len(found), np.nan)
        np.fmin.at(least, owner[chosen], p[chosen])
        margin = logit(np.nan_to_num(least).clip(1 - _MAX_P, _MAX_P)) / _LOG_ODDS_PER_MARGIN
        margin[guesses[:, 0] == NO_LABEL] = np.nan

        names = pc.binary_join_element_wise(entries.field("field"), entries.field("option"), "\0")
        place = pc.index_in(names, self._options).fill_null(-1).to_numpy()
        scores = np.zeros((len(found), sum(sizes)), np.float32)
        scores[owner[place >= 0], place[place >= 0]] = p[place >= 0]
        # What the model wrote is the guess, even where another label was likelier.
        np.put_along_axis(scores, guesses.clip(min=0) + np.cumsum([0, *sizes[:-1]]), 2, axis=1)
        return predictions_from(scores, sizes)._replace(margin=margin)
