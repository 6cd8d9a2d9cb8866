"""Which rows the model is asked for, and in what order. No file and no request is made here.

Nothing in `Trainer` bears on the guarantee but the sample that `rank` draws last.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rowcall.strategies.cascade.audit import (
    NO_LABEL,
    SECOND_SAMPLE,
    AuditPlan,
    Candidates,
    Promise,
    Ranking,
    plan_audit,
)
from rowcall.strategies.cascade.predictions import Predictions, Predictor, miss_risks

Ask = Callable[[np.ndarray], Awaitable[np.ndarray]]  # from rows to the model's answers

_EXAMPLES, _EXAMPLES_IF_RARE = 8, 40  # of a label, to trust it to the cheap stage
_RARE = 0.2  # of the average label's rows
_MAX_RISK = 0.25  # on average; toss-ups are not published, though the promise has room for them
_MIN_SAVING = 0.2  # of the open rows; less is not worth any disagreement
_FIRST_ROWS, _MIN_ROUND_ROWS = 100, 50
# Some of each round is drawn at random, to find labels and faults that the stage is blind to.
_RANDOM_SHARE, _MAX_RANDOM_ROWS = 0.15, 12
_TOP_UP_SHARE = 0.35  # of each round, at most, goes to scarce labels
_FREE_ROUND = 2  # rounds' worth of withheld rows: a forecast is a mean over lucky and bad audits
_CANDIDATES = 16  # at most, for each row of a round


@dataclass
class Cohort:
    """The rows that one audit is for, as flags over the input, and what the model has said."""

    members: np.ndarray
    open: np.ndarray  # members that the model has not been asked
    first_equal: np.ndarray  # for each row, the first row that shares its answer, or else itself
    labelled: np.ndarray  # rows that the model has answered, members or not, oldest first
    answers: np.ndarray

    def add(self, rows: np.ndarray, answers: np.ndarray) -> None:
        self.open &= ~np.isin(self.first_equal, rows)
        ok = answers[:, 0] != NO_LABEL
        self.members &= ~np.isin(self.first_equal, rows[~ok])
        self.labelled = np.concatenate([self.labelled, rows[ok]])
        self.answers = np.concatenate([self.answers, answers[ok]])

    @property
    def answered(self) -> np.ndarray:
        return np.asarray(self.answers[self.members[self.labelled]])


class _Assessment(NamedTuple):
    """What an audit is expected to make of the open rows, after the training so far."""

    offered: np.ndarray  # safest first
    guesses: np.ndarray
    risks: np.ndarray
    doubtful: np.ndarray  # the rows that can be guessed, those most worth asking first
    top_ups: np.ndarray  # rows that may have a scarce label, those most worth asking first
    misses: int  # how many of those are expected to be guessed wrongly
    audit: AuditPlan
    withheld: float  # doubtful rows that would go to the model
    saved: float


@dataclass
class Trainer:
    """Asks the model for the rows that teach the cheap stage most, then ranks the rest."""

    cohort: Cohort
    predictor: Predictor
    sizes: Sequence[int]
    promise: Promise
    ask: Ask
    rng: np.random.Generator
    growth: float = 0.2  # of each round, as a share of the answers so far
    _has_pool: bool = field(default=False, init=False)

    async def rank(self) -> Ranking:
        """Train while that is free, then fix the guesses and draw the audit's sample."""
        cohort = self.cohort
        pool = self.rng.permutation(np.flatnonzero(cohort.open))[: self.predictor.pool_rows]
        first = min(_FIRST_ROWS, int(cohort.members.sum()) // 5) - len(cohort.answered)
        if first > 0:
            await self._ask(pool[:first])
        await self._fit_unlabelled(pool)
        assessment = await self._train(pool)
        if self._pays(assessment) and (cohort.open.sum() > cohort.open[pool].sum()):
            assessment = await self._assess(np.flatnonzero(cohort.open))
        answered, members, no_rows = cohort.answered, int(cohort.members.sum()), np.empty(0, int)
        if not (assessment and self._pays(assessment)):
            return Ranking(no_rows, cohort.answers[:0], no_rows, answered, members, np.empty(0))
        rows, first = assessment.offered, assessment.audit.sampled
        drawn = self.rng.choice(
            len(rows), min(len(rows), first * (1 + SECOND_SAMPLE)), replace=False
        )
        sample, reserve = np.sort(drawn[:first]), drawn[first:]
        return Ranking(
            rows, assessment.guesses, sample, answered, members, assessment.risks, reserve
        )

    async def _fit_unlabelled(self, pool: np.ndarray) -> None:
        rows = np.union1d(pool, self.cohort.labelled)
        await self.predictor.fit_unlabelled(self.rng.permutation(rows))
        self._has_pool = True

    async def _train(self, pool: np.ndarray) -> _Assessment | None:
        """Train in rounds, while a round holds rows that would go to the model anyway."""
        cohort = self.cohort
        pool = pool[cohort.open[pool]]
        while assessment := await self._assess(pool):
            count = max(_MIN_ROUND_ROWS, int(self.growth * len(cohort.labelled)))
            room = self.predictor.max_examples - len(cohort.labelled)
            if assessment.withheld < _FREE_ROUND * count or room < _MIN_ROUND_ROWS:
                break
            await self._ask(await self._choose(assessment, pool, min(count, room)))
            pool = pool[cohort.open[pool]]
        return assessment

    async def _choose(self, assessment: _Assessment, pool: np.ndarray, count: int) -> np.ndarray:
        """The rows of one round, of which there are at most `count`."""
        at_random = pool[: min(_MAX_RANDOM_ROWS, int(count * _RANDOM_SHARE))]
        top_ups = assessment.top_ups[: int(count * _TOP_UP_SHARE)]
        left = count - len(at_random) - len(top_ups)
        # While misses are many, unlike rows teach the most. Later it pays to ask the least sure.
        candidates = assessment.doubtful[: np.clip(assessment.misses, left, left * _CANDIDATES)]
        chosen = await self.predictor.diverse_rows(candidates, left)
        return np.concatenate([at_random, top_ups, chosen])

    async def _ask(self, rows: np.ndarray) -> None:
        rows = self.rng.permutation(np.unique(self.cohort.first_equal[rows]))
        self.cohort.add(rows, await self.ask(rows))

    async def _assess(self, rows: np.ndarray) -> _Assessment | None:
        """Learn from the answers so far, and see what an audit would make of these open rows."""
        cohort = self.cohort
        if not len(rows) or not len(cohort.labelled):
            return None
        held_out = await self.predictor.fit(cohort.labelled, cohort.answers)
        predictions = await self._predict(rows)
        return await asyncio.to_thread(self._forecast, rows, predictions, held_out)

    def _forecast(
        self, rows: np.ndarray, predictions: Predictions, held_out: Predictions
    ) -> _Assessment:
        cohort = self.cohort
        risks = miss_risks(predictions.margin, held_out, cohort.answers)
        lacking = examples_lacking(cohort.answers, predictions.guesses, self.sizes)
        scarce = predictions.near([counts > 0 for counts in lacking])
        order = np.argsort(-predictions.margin, kind="stable")
        order = order[~np.isnan(predictions.margin[order])]
        offered = order[~scarce[order]]
        offered = offered[np.cumsum(risks[offered] - _MAX_RISK) < 0]
        scale = cohort.open.sum() / len(rows)
        kept = predictions.take(offered)
        offer = Candidates(
            risks[offered], kept.guesses, kept.runners_up, round(len(offered) * scale)
        )
        audit = plan_audit(offer, cohort.answered, int(cohort.members.sum()), self.promise)
        withheld = (len(order) - len(offered)) * scale + audit.refused
        saved = offer.rows - sum(audit)
        doubtful, misses = rows[order[::-1]], int(risks[order].sum())
        top_ups = doubtful[_top_ups(predictions.take(order[::-1]), lacking)]
        return _Assessment(
            rows[offered],
            kept.guesses,
            offer.risks,
            doubtful,
            top_ups,
            misses,
            audit,
            withheld,
            saved,
        )

    async def _predict(self, rows: np.ndarray) -> Predictions:
        distinct, places = np.unique(self.cohort.first_equal[rows], return_inverse=True)
        return (await self.predictor.predict(distinct)).take(places)

    def _pays(self, assessment: _Assessment | None) -> bool:
        return bool(assessment and assessment.saved > _MIN_SAVING * self.cohort.open.sum())

    async def withdrawn(self, ranking: Ranking, truths: np.ndarray) -> np.ndarray:
        """Flag the ranked rows that are near a scarce label which only the audit revealed.

        Sending more rows to the model cannot break the promise.
        """
        cohort = self.cohort
        audited = cohort.first_equal[ranking.rows[ranking.sample]]
        before = ~np.isin(cohort.labelled, audited)
        lacking = examples_lacking(cohort.answers[before], ranking.guesses, self.sizes)
        scarce = [counts > 0 for counts in lacking]
        rare = np.any([flags[codes] for flags, codes in zip(scarce, truths.T, strict=True)], axis=0)
        rare &= truths[:, 0] != NO_LABEL
        if not rare.any():
            return np.zeros(len(ranking.rows), bool)
        examples = np.concatenate([cohort.labelled[before], audited[rare][:_FIRST_ROWS]])
        answers = np.concatenate([cohort.answers[before], truths[rare][:_FIRST_ROWS]])
        if not self._has_pool:  # the ranking is an earlier run's
            pool = self.rng.permutation(ranking.rows)[: self.predictor.pool_rows]
            await self._fit_unlabelled(pool)
        await self.predictor.fit(examples, answers)
        return (await self._predict(ranking.rows)).near(scarce)


def _top_ups(predictions: Predictions, lacking: Sequence[np.ndarray]) -> np.ndarray:
    """The places of as many rows near each scarce label as it lacks examples, labels taking turns.

    The predictions come least sure first.
    """
    turns = np.full(len(predictions.margin), np.inf)
    for column, counts in enumerate(lacking):
        for code in np.flatnonzero(counts):
            near = predictions.near_in(column, np.arange(len(counts)) == code)
            places = np.flatnonzero(near)[: counts[code]]
            turns[places] = np.minimum(turns[places], np.arange(len(places)))
    return np.argsort(turns, kind="stable")[: np.isfinite(turns).sum()]


def examples_lacking(
    answers: np.ndarray, guesses: np.ndarray, sizes: Sequence[int]
) -> list[np.ndarray]:
    """For each field, how many more examples each label needs, by code. Any makes it scarce.

    A rare label needs more, since it loses every close call, and its rows cost few calls.
    """
    lacking = []
    for answered, guessed, size in zip(answers.T, guesses.T, sizes, strict=True):
        examples = np.bincount(answered, minlength=size)
        rows = np.bincount(guessed, minlength=size)
        rare = rows * np.count_nonzero(examples) < _RARE * len(guessed)
        lacking.append((np.where(rare, _EXAMPLES_IF_RARE, _EXAMPLES) - examples).clip(min=0))
    return lacking
