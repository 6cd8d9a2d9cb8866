"""Train and audit the cheap stage on one cohort: the rows that one audit is for."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from io import BytesIO

import numpy as np
from numpy.random import default_rng

from rowcall.askers.probabilities.slots import spelling
from rowcall.engine.output.findings import AuditReport, LabelAgreement
from rowcall.job import Job
from rowcall.storage import ID, Location
from rowcall.strategies.cascade.audit import Promise, Ranking, audit
from rowcall.strategies.cascade.codebook import Codebook
from rowcall.strategies.cascade.predictions import Predictor
from rowcall.strategies.cascade.spool import RowSpool
from rowcall.strategies.cascade.training import Cohort, Trainer

_BATCH_GROWTH = 1.0  # each round may wait a day on a Batch API, so there are few
_OLD_EXAMPLES = 0.75  # of the room for answers, leaving some for what is new in this cohort


class AuditCheckpoint:
    """The stored cohort and audit sample, which a resumed run must not choose again.

    Drawing the sample again after seeing part of it would void the guarantee.
    """

    def __init__(self, file: Location) -> None:
        self._file = file
        self._stored = dict(np.load(BytesIO(file.read_bytes()))) if file.exists() else {}

    def cohort(self, ids: np.ndarray, unasked: np.ndarray, unrouted: np.ndarray) -> np.ndarray:
        """Flags the unasked rows, and those of a cohort that was left unfinished."""
        earlier = np.isin(ids, self._stored.get("ids", np.empty(0, ID)))
        # One that the model has since finished alone must not lend its agreement to new rows.
        if not (earlier & unasked).any():
            earlier[:] = False
        members: np.ndarray = unrouted & (unasked | earlier)
        # A ranking names rows by their places, so it holds only for the same rows in those places.
        rows_hash = sha256(ids[members].tobytes() + np.flatnonzero(members).tobytes()).hexdigest()
        if members.any() and rows_hash != str(self._stored.get("seal")):
            self._stored = {"ids": ids[members], "seal": rows_hash}
            self._write()
        return members

    def ranking(self) -> Ranking | None:
        if "sample" not in self._stored:
            return None
        ranking = Ranking(*(self._stored[name] for name in Ranking._fields if name in self._stored))
        return ranking._replace(cohort_rows=int(ranking.cohort_rows))

    def save_ranking(self, ranking: Ranking) -> None:
        self._stored |= {name: part for name, part in ranking._asdict().items() if part is not None}
        self._write()

    def erase(self, is_gone: Callable[[np.ndarray], np.ndarray]) -> None:
        """Take rows out of the cohort, by their ids. Its ranking then no longer holds."""
        if (gone := is_gone(self._stored["ids"])).any():
            self._stored = {"ids": self._stored["ids"][~gone]}
            self._write()

    def delete(self) -> None:
        self._file.delete()

    def _write(self) -> None:
        with self._file.replacing() as file:
            np.savez(file, **self._stored)


@dataclass
class CohortRunner:
    """Takes one cohort through training and its audit, with the run's backend and ledger."""

    job: Job
    spool: RowSpool
    codebook: Codebook
    promise: Promise
    checkpoint: AuditCheckpoint

    async def run(
        self, predictor: Predictor, members: np.ndarray, unasked: np.ndarray, answered: np.ndarray
    ) -> tuple[Ranking, np.ndarray, AuditReport]:
        """Train and audit. Returns the ranking, flags for its rows that pass, and a report."""
        spool, rng = self.spool, default_rng()
        members = members & (unasked | answered)
        labelled, answers = await self._earlier_answers(
            members, answered, predictor.max_examples, rng
        )
        first_equal = await asyncio.to_thread(self._first_equal)
        cohort = Cohort(members, members & unasked, first_equal, labelled, answers)
        trainer = Trainer(
            cohort, predictor, self.codebook.sizes, self.promise, self._ask_for_training, rng
        )
        if self.job.mode == "batch":
            trainer.growth = _BATCH_GROWTH
        if (ranking := self.checkpoint.ranking()) is None:
            ranking = await trainer.rank()
            await asyncio.to_thread(self.checkpoint.save_ranking, ranking)
        audit_report = AuditReport(rows=ranking.cohort_rows)
        if not len(ranking.sample):
            return ranking, np.zeros(0, bool), audit_report

        async def ask_for_audit(rows: np.ndarray) -> np.ndarray:
            spool.context.announce(f"auditing {len(rows):,} rows")
            return await self._ask(first_equal[rows])

        ranking, truths, result = await audit(ranking, self.promise, ask_for_audit)
        audited = first_equal[ranking.rows[ranking.sample]]
        audit_report.audited = len(audited)
        kept = np.arange(len(ranking.rows)) < result.accepted
        kept &= ~await trainer.withdrawn(ranking, truths)
        audit_report.agreement, audit_report.bound = result.agreement, result.bound
        audit_report.labels = list(self._by_label(ranking, truths, kept))
        kept &= cohort.open[ranking.rows] & ~np.isin(cohort.first_equal[ranking.rows], audited)
        return ranking, kept, audit_report

    async def _ask_for_training(self, rows: np.ndarray) -> np.ndarray:
        self.spool.context.announce(f"teaching the cheap stage {len(rows):,} more rows")
        answers = await self._ask(rows)
        self.spool.context.announce("weighing the cheap stage's guesses")
        return answers

    async def _ask(self, rows: np.ndarray) -> np.ndarray:
        spool = self.spool
        await spool.send(self.job, spool.flags(rows) & spool.due, spool.ids)
        spool.due[rows] = False
        return self.codebook.encode((await spool.answers(rows))["answer"])

    async def _earlier_answers(
        self, members: np.ndarray, answered: np.ndarray, most: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows that the model has answered before, oldest first, and its answers."""
        rows = np.flatnonzero(answered)
        _, firsts = await asyncio.to_thread(np.unique, self.spool.ids[rows], return_index=True)
        rows = rng.permutation(rows[firsts])
        own = rows[members[rows]][:most]
        room = max(0, int(most * _OLD_EXAMPLES) - len(own))
        rows = np.concatenate([own, rows[~members[rows]][:room]])
        if not len(rows):
            return rows, np.empty((0, len(self.codebook.fields)), int)
        found = await self.spool.answers(rows)
        order = np.argsort(found["at"].to_numpy())
        return rows[order], self.codebook.encode(found["answer"])[order]

    def _first_equal(self) -> np.ndarray:
        """For each row, the position of the first row that has its id."""
        if not self.job.dedupe:
            return np.arange(len(self.spool.ids))
        _, firsts, kinds = np.unique(self.spool.ids, return_index=True, return_inverse=True)
        return np.asarray(firsts[kinds])

    def _by_label(
        self, ranking: Ranking, truths: np.ndarray, kept: np.ndarray
    ) -> Iterator[LabelAgreement]:
        agreed = (ranking.guesses[ranking.sample] == truths) | ~kept[ranking.sample, None]
        for column, (field, labels) in enumerate(self.codebook.labels.items()):
            for code, label in enumerate(labels):
                if (own := truths[:, column] == code).any():
                    yield LabelAgreement(
                        field=field,
                        label=spelling(label),
                        audited=int(own.sum()),
                        agreement=float(agreed[own, column].mean()),
                        floor=self.promise.floors.get((column, code)),
                    )
