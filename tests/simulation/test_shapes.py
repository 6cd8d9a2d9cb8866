"""The real channel against two hundred seeded providers, in virtual time."""

import statistics

from tests.simulation.shapes import FAMILIES, survey


def test_capacity_is_used_and_little_is_wasted_whatever_the_provider():
    families = {name: survey(name) for name in FAMILIES}
    shapes = {(name, seed): f for name, each in families.items() for seed, f in enumerate(each)}

    def where(falls_short):
        return {shape: figures for shape, figures in shapes.items() if falls_short(figures)}

    assert len(shapes) > 200
    assert not where(lambda figures: figures.lost)
    assert not where(lambda figures: figures.use < 0.8)
    assert len(where(lambda figures: figures.use < 0.9)) <= len(shapes) / 10
    assert not where(lambda figures: figures.fairness < 0.7)
    # The first refusals are a fixed cost, which weighs on the shortest runs.
    assert len(where(lambda figures: figures.waste >= 0.06)) <= len(shapes) / 50
    assert not where(lambda figures: figures.waste >= 0.1)
    for name, results in families.items():
        assert statistics.fmean(figures.waste for figures in results) < 0.06, name
