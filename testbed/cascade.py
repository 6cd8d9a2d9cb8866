"""The cascade's training and audit, run in memory on vectors whose labels are known."""

from typing import NamedTuple

import numpy as np

from rowcall.strategies.cascade.audit import audit
from rowcall.strategies.cascade.classifier import Classifier
from rowcall.strategies.cascade.training import Cohort, Trainer


def cloud(rows, seed, shares=(0.25,) * 4, blur=0.2, noise=0.0):
    """Vectors round one centre for each label, and the model's answers, sorted by label.

    A share `noise` of the answers is drawn anew, whatever the vector.
    """
    rng = np.random.default_rng(seed)
    kinds = rng.choice(len(shares), rows, p=shares)
    vectors = np.eye(8)[kinds] + rng.normal(0, blur, (rows, 8))
    truths = np.where(rng.random(rows) < noise, rng.integers(len(shares), size=rows), kinds)
    order = np.argsort(truths, kind="stable")
    return vectors[order].astype(np.float32), truths[order]


class Outcome(NamedTuple):
    answers: np.ndarray
    calls: int
    agreement: float
    bound: float


class _InMemory:
    def __init__(self, vectors):
        self.read = vectors.__getitem__

    async def prepare(self, rows):
        pass


async def cascade_on(vectors, truths, promise, seed, **options):
    """The cascade's own training and audit, with `truths` as the model's answers to one field."""
    rows, codes, sizes = len(truths), truths[:, None], [truths.max() + 1]

    async def ask(asked):
        return codes[asked]

    everyone = np.ones(rows, bool)
    cohort = Cohort(everyone, everyone.copy(), np.arange(rows), np.empty(0, int), codes[:0])
    guesser, rng = Classifier(_InMemory(vectors), sizes), np.random.default_rng(seed)
    trainer = Trainer(cohort, guesser, sizes, promise, ask, rng, **options)
    ranking = await trainer.rank()
    if not len(ranking.sample):
        return Outcome(truths, rows, 1, 1)
    ranking, audited, verdict = await audit(ranking, promise, ask)
    kept = np.arange(len(ranking.rows)) < verdict.accepted
    kept &= ~await trainer.withdrawn(ranking, audited)
    kept[ranking.sample] = False
    answers = truths.copy()
    answers[ranking.rows[kept]] = ranking.guesses[kept, 0]
    return Outcome(answers, rows - kept.sum(), (answers == truths).mean(), verdict.bound)
