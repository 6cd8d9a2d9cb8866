"""The cascade's promise fails no more often than it allows, in seeded simulations."""

import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binom, hypergeom
from threadpoolctl import threadpool_limits

from rowcall.strategies.cascade import audit
from rowcall.strategies.cascade.audit import (
    ALPHA,
    NO_LABEL,
    Promise,
    Ranking,
    certify,
    lower_bound,
    misses_allowed,
    upper_bound,
)
from rowcall.strategies.cascade.neighbourhoods import Neighbourhoods
from rowcall.strategies.cascade.training import examples_lacking
from testbed.cascade import cascade_on, cloud


@pytest.fixture(autouse=True)
def _one_thread():
    """On matrices this small, threads only wait for each other, and take ten times as long."""
    with threadpool_limits(1):
        yield


def by_chance(runs):
    """The most failures that a promise kept at exactly ALPHA would plausibly show."""
    return binom.ppf(0.999, runs, ALPHA)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.data())
def test_the_bounds_are_the_exact_hypergeometric_ones(data):
    rows = data.draw(st.integers(2, 5000))
    sampled = data.draw(st.integers(1, rows))
    found = data.draw(st.integers(0, sampled))
    most = upper_bound(rows, sampled, found, 0.051)
    assert hypergeom.cdf(found, rows, most, sampled) > 0.051
    assert most == rows or hypergeom.cdf(found, rows, most + 1, sampled) <= 0.051
    assert found <= lower_bound(rows, sampled, found, 0.051) <= most
    assert misses_allowed(rows, sampled, most, 0.051) >= found
    assert misses_allowed(rows, sampled, most - 1, 0.051) < found


def audits(guesses, truths, sampled, promise, runs):
    """The verdicts of independent audits of one ranking."""
    rng, rows = np.random.default_rng(0), len(guesses)
    for _ in range(runs):
        sample = np.sort(rng.choice(rows, sampled, replace=False))
        ranking = Ranking(np.arange(rows), guesses, sample, guesses[:0], rows)
        yield certify(ranking, truths[sample], promise, ALPHA)


@pytest.mark.parametrize("sampled", [20, 59, 400])
@pytest.mark.parametrize(
    "wrong",
    [slice(0, 201), slice(-201, None), slice(0, None, 19), slice(0, None, 2)],
    ids=["surest wrong", "last wrong", "just too many", "half"],
)
def test_the_threshold_and_its_bound_hold_at_any_sample_size(wrong, sampled):
    guesses, truths = np.zeros((4000, 1), int), np.zeros((4000, 1), int)
    truths[wrong] = 1
    verdicts = list(audits(guesses, truths, sampled, Promise(0.95), 500))
    assert all(verdict.bound >= 0.95 for verdict in verdicts)
    broken = sum(1 - truths[: v.accepted].sum() / 4000 < v.bound for v in verdicts)
    assert broken <= by_chance(500)


def test_the_audit_uses_nearly_all_the_risk_that_it_may():
    guesses, truths = np.zeros((4000, 1), int), np.zeros((4000, 1), int)
    truths[:201] = 1
    broken = sum(v.accepted > 200 for v in audits(guesses, truths, 59, Promise(0.95), 1000))
    assert 25 <= broken <= by_chance(1000)


def two_stage_audits(truths, runs):
    """The rows sampled and accepted by audits that have a second sample in reserve."""
    rng, rows, guesses = np.random.default_rng(0), len(truths), np.zeros_like(truths)

    async def ask(asked):
        return truths[asked]

    async def one():
        drawn = rng.choice(rows, 240, replace=False)
        sample, reserve = np.sort(drawn[:60]), drawn[60:]
        ranking = Ranking(np.arange(rows), guesses, sample, guesses[:0], rows, reserve=reserve)
        ranking, answers, result = await audit.audit(ranking, Promise(0.95), ask)
        assert (answers == truths[ranking.sample]).all()
        return len(ranking.sample), result.accepted

    return np.array([asyncio.run(one()) for _ in range(runs)]).T


def test_two_samples_together_take_no_more_risk_than_one():
    truths = np.zeros((4000, 1), int)
    truths[:201] = 1
    sampled, accepted = two_stage_audits(truths, 1000)
    assert (sampled == 240).mean() > 0.9
    assert 25 <= (accepted > 200).sum() <= by_chance(1000)


def test_a_second_sample_wins_back_the_rows_that_an_unlucky_first_one_refused():
    truths = np.zeros((4000, 1), int)
    truths[:400:10] = 1
    sampled, accepted = two_stage_audits(truths, 100)
    assert 30 < (sampled == 240).sum() < 70
    assert (accepted == 4000).sum() > 80


def test_a_row_that_the_model_fails_counts_against_the_cheap_stage():
    guesses = np.zeros((1000, 1), int)
    [verdict] = audits(guesses, guesses + NO_LABEL, 200, Promise(0.95), 1)
    assert verdict.accepted < 50


def test_a_floor_holds_for_a_rare_label_that_overall_agreement_would_give_up():
    guesses, truths = np.zeros((4000, 1), int), np.zeros((4000, 1), int)
    truths[::50] = 1
    guesses[:2000:50] = 1  # the less sure half of its rows are all missed

    def recalls(promise):
        verdicts = audits(guesses, truths, 1500, promise, 200)
        return np.array([1 - (truths != guesses)[: v.accepted].sum() / 80 for v in verdicts])

    assert (recalls(Promise(0.95)) == 0.5).all()
    floored = recalls(Promise(0.95, {(0, 1): 0.8}))
    assert (floored < 0.8).sum() <= by_chance(200)
    assert floored.mean() < 1


WORLDS = {
    "noisy model": {"noise": 0.07},
    "skewed labels": {"shares": (0.9, 0.06, 0.03, 0.01), "blur": 0.45, "noise": 0.02},
    "useless features": {"shares": (0.94, 0.06), "blur": 100},
    "overlapping labels": {"blur": 0.5},
}


def simulated(world, runs):
    """Each run has its own rows, training, stop and audit."""

    async def simulate():
        clouds = ((seed, cloud(1000, seed, **world)) for seed in range(runs))
        return [await cascade_on(*rows, Promise(0.95), seed, growth=2) for seed, rows in clouds]

    return asyncio.run(simulate())


@pytest.mark.parametrize("world", WORLDS.values(), ids=WORLDS)
def test_the_whole_cascade_keeps_its_promise_on_input_sorted_by_label(world):
    runs = simulated(world, 150)
    assert sum(run.agreement < run.bound for run in runs) <= by_chance(150)
    assert min(run.bound for run in runs) >= 0.95
    assert sum(run.calls < 800 for run in runs) > 50, "a cascade that saves nothing risks nothing"


def test_the_simulation_catches_an_audit_that_takes_its_sample_at_face_value(monkeypatch):
    def pro_rata(rows, sampled, allowance, alpha):
        return allowance * sampled // rows

    monkeypatch.setattr(audit, "misses_allowed", pro_rata)
    runs = simulated(WORLDS["noisy model"], 50)
    assert sum(run.agreement < 0.95 for run in runs) > by_chance(50)


def test_useless_features_send_every_row_to_the_model():
    vectors, truths = cloud(2000, 0, blur=100)
    run = asyncio.run(cascade_on(vectors, truths, Promise(0.95), 0))
    assert (run.calls, run.agreement) == (2000, 1)


def test_rows_near_a_thinly_sampled_label_go_to_the_model():
    """The label is so rare that the promise alone would let it be always wrong."""
    recalls = []
    for seed in range(10):
        vectors, truths = cloud(4000, seed, shares=(0.5, 0.49, 0.01), blur=0.2)
        run = asyncio.run(cascade_on(vectors, truths, Promise(0.95), seed))
        recalls.append((run.answers[truths == 2] == 2).mean())
        assert run.calls < 1000
    assert np.median(recalls) > 0.9


def test_rows_that_are_linked_by_neighbours_are_described_alike():
    """Two half rings, each of whose ends is nearer to the other ring than to its own far end."""
    turn = np.linspace(0, np.pi, 60)
    ring = np.column_stack([np.cos(turn) + 0.2, np.sin(turn) + 0.2])
    vectors = np.vstack([ring, -ring]).astype(np.float32)
    neighbourhoods = Neighbourhoods(vectors)
    features = neighbourhoods.features(vectors, neighbourhoods.nearest(vectors))
    own, around = features[:, :2], features[:, 2:]
    assert around[0] @ around[20] > own[0] @ own[20]
    assert around[0] @ around[119] < own[0] @ own[119]


def test_a_rare_label_needs_more_examples_than_a_common_one():
    answers = np.repeat(np.arange(4), [7, 8, 39, 40])[:, None]
    guesses = np.repeat(np.arange(4), [1000, 1000, 20, 20])[:, None]
    assert examples_lacking(answers, guesses, [4])[0].tolist() == [1, 0, 1, 0]
