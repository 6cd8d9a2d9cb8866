"""The real channel against two hundred seeded providers, in virtual time."""

import pytest

from tests.simulation import jobs
from tests.simulation.shapes import FAMILIES, survey


def test_capacity_is_used_and_little_is_wasted_whatever_the_provider():
    shapes = {(name, seed): f for name in FAMILIES for seed, f in enumerate(survey(name))}

    def where(falls_short):
        return {shape: figures for shape, figures in shapes.items() if falls_short(figures)}

    assert len(shapes) > 200
    assert not where(lambda figures: figures.lost)
    assert not where(lambda figures: figures.use < 0.8)
    assert len(where(lambda figures: figures.use < 0.9)) <= len(shapes) / 10
    assert not where(lambda figures: figures.fairness < 0.7)
    assert not where(lambda figures: figures.waste >= 0.06)


@pytest.mark.parametrize("family", jobs.TRIALS)
def test_a_short_job_is_efficient_from_its_first_request(family):
    for trial in jobs.TRIALS[family]:
        figures = jobs.measure(trial)
        assert not figures.lost
        assert figures.use >= 0.96, trial
        assert figures.waste <= (0.01 if trial.behaviour.headers else 0.05), trial
