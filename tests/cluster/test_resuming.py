"""On workers too, a row goes on where it stopped, and edited validators check stored answers."""

import json

import pytest

from rowcall.backends.cluster.options import ClusterOptions
from testbed.acts import REFUSED
from testbed.fake import KEY
from testbed.job import KEY_VARIABLE
from tests.support.dialogues import CUT_OFF, REPOSITORY, Course, Dialogues, undisturbed
from tests.support.edits import EditedJob
from tests.support.runs import Runner


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)


def test_a_job_that_is_stopped_at_every_step_ends_as_one_that_never_was(rig, redis, vendor):
    redis.worker_process(ROWCALL_ALLOW_CODE=1, PYTHONPATH=REPOSITORY)
    plan = [Course(1, 1, None), Course(1, 0, REFUSED), Course(0, 1, CUT_OFF)]
    expected = undisturbed(rig, vendor, plan, samples=2, dissent=False)
    dialogues = Dialogues(rig.job(vendor), vendor, plan, samples=2, dissent=False)
    runner = Runner(dialogues.job)
    dialogues.on_request = runner.interrupt
    dialogues.delay_seconds = 0.5  # by when the worker has heard of the stop

    assert runner.resume_to_the_end(cluster=ClusterOptions(redis.url)) >= 3

    dialogues.verify()
    assert dialogues.outcome() == expected


def test_rows_go_on_after_their_worker_and_then_their_coordinator_is_killed(rig, redis, vendor):
    worker = redis.worker("--allow-code", PYTHONPATH=REPOSITORY)
    plan = [Course(2, 1, None), Course(1, 2, REFUSED), Course(0, 2, CUT_OFF), Course(1, 1, None)]
    expected = undisturbed(rig, vendor, plan)
    dialogues = Dialogues(rig.job(vendor), vendor, plan)
    dialogues.job.edit(budget={"tokens": 1_000_000}, limits=None)

    run = dialogues.stall(*redis.flags, after=2)
    dialogues.hold(after=3)
    worker.kill_child()
    run.until(dialogues.all_are_held, "another process to take the rows up")
    run.kill()
    worker.kill_child()
    dialogues.stop_holding()
    Runner(dialogues.job).run(cluster=ClusterOptions(redis.url))

    dialogues.verify()
    assert dialogues.outcome() == expected


def test_the_workers_validator_checks_stored_answers_again(rig, redis, vendor, monkeypatch):
    edited = EditedJob(rig.job(vendor), vendor, monkeypatch)
    edited.run()
    edited.reject(3, 4)
    redis.worker_process(ROWCALL_ALLOW_CODE=1, PYTHONPATH=edited.job.folder)

    assert edited.run(cluster=ClusterOptions(redis.url)) == [3, 4]
    edited.verify(replaced=[3, 4])
    assert edited.run(cluster=ClusterOptions(redis.url)) == []


def test_a_dead_workers_unused_grant_goes_to_the_next(redis, provider, job):
    worker, limit = redis.worker(), 60_000
    job.load(2000)
    job.edit(model={"max_tokens": 200}, budget={"tokens": limit}, limits={"concurrency": 16})

    # With every slot at the provider, none is on its way there when the worker is killed.
    run = provider.stall(job, *redis.flags, after=100, waiting=16)
    (file,) = job.output.folder.glob(".rowcall/budget/*.json")

    def counts_little_more_than_is_in_flight():
        stats, (counted,) = provider.stats, json.loads(file.read_text())["tokens"].values()
        return counted <= stats.tokens * (1 + 2.5 * stats.in_flight / stats.billed)

    run.until(counts_little_more_than_is_in_flight, "the first, cautious guesses to be dropped")
    in_flight = provider.stats.in_flight
    worker.kill_child()
    provider.release()
    run.exits(4)

    stats = provider.stats
    forfeit = 1.5 * in_flight * stats.tokens / stats.billed + 0.02 * limit
    one_worst_case = 1000
    assert limit - forfeit - one_worst_case < stats.tokens <= limit
