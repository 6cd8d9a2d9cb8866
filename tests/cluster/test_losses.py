"""Workers and Redis come and go, and no row is lost."""

import sys
import time

import polars as pl

from testbed import acts
from testbed.chaos import VICTIMS, chaos
from testbed.cluster import Worker
from testbed.rig import free_port


def test_workers_join_and_leave_mid_job_and_nothing_is_paid_twice(rig, redis, provider, job):
    """The one that joins is a plain Celery worker. Both drain on SIGTERM."""
    first = redis.worker().ready()
    job.load(600)
    job.edit(limits={"concurrency": 8})
    run = provider.stall(job, *redis.flags, after=300, waiting=8)
    first.drain()
    celery = (sys.executable, "-m", "celery", "-A", "rowcall_workers", "-b", redis.url, "worker")
    second = Worker(rig.start(*celery)).ready()
    assert first.process.exit_code is None, "it waits for its requests in flight"
    provider.release()
    first.process.exits(0)
    run.exits(0)
    job.verify()
    assert provider.stats.requests == 600

    job.load(700)
    run = provider.stall(job, *redis.flags, after=20, waiting=8)
    second.drain()
    run.until_it_says("waiting for a worker")
    provider.release()
    second.process.exits(0)
    job.start(*redis.flags, verb="cancel").exits(0)
    assert job.output.counts == (628, 0, 72)


def test_a_row_that_kills_its_worker_fails_alone_and_the_rest_finish(redis, provider, job):
    """The worker's one process is killed whenever the provider is asked for row 2."""
    worker = redis.worker().ready()
    job.load(6)
    provider.set(latency_seconds=0.3)
    provider.script({2: acts.HANGS})
    run, kills = job.start(*redis.flags), 0

    def ended():
        nonlocal kills
        if (tries := provider.tries.get(2, 0)) > kills:
            worker.kill_child()
            kills = tries
        return run.exit_code is not None

    run.until(ended, "the job to end")
    run.exits(3)
    job.verify({2: "crash"})
    assert 3 <= kills <= 5
    assert len(worker.logged("process died, starting another")) == kills


def test_a_dead_machines_answers_are_kept_and_its_rows_taken_up(redis, provider, job):
    doomed = redis.worker_process().ready()
    job.load(200)
    job.edit(limits={"concurrency": 8})
    run = provider.stall(job, *redis.flags, after=50, waiting=8)
    # Its journal is emptied once, and must be whole again by the time that it dies.
    redis.client.delete(*redis.names("rowcall:journal:*"))
    provider.set(stall_after=70)
    run.until(lambda: provider.stats.requests == 78, "twenty more answers to be kept")
    doomed.process.kill()
    (name,) = {entry["worker"] for entry in doomed.log}
    # And again, long before its lease runs out, when nobody is left to write it anew.
    sealed = job.output.folder / ".rowcall/sealed"
    run.until(
        lambda: any(len(pl.read_parquet(copy)) >= 70 for copy in sealed.glob("*.parquet")),
        "a copy of its journal",
    )
    assert redis.client.delete(*redis.names("rowcall:journal:*"))
    provider.release()
    redis.worker_process()
    run.exits(0)
    job.verify()
    assert provider.stats.billed_twice == 8
    assert not redis.names(f"*{name}*") + redis.names("*journal*")


def test_a_job_outlasts_a_redis_that_drops_its_clients_is_emptied_or_refuses_writes(
    redis, provider, job
):
    redis.client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    worker = redis.worker_process().ready()
    job.load(2000)
    job.edit(limits={"concurrency": 8})
    run = provider.stall(job, *redis.flags, after=100, waiting=8)
    assert "noeviction" in run.said

    def go_on(rows):
        provider.set(stall_after=(due := provider.stats.billed + rows))
        run.until(lambda: provider.stats.billed >= due, "more answers")

    redis.client.client_kill_filter(_type="normal")
    go_on(600)  # more than it has shards for, so it must take tasks again
    redis.kill()
    redis.start()
    go_on(300)
    redis.client.replicaof("127.0.0.1", free_port())
    provider.set(stall_after=None)
    assert "read only" in job.start(*redis.flags, "--set", "output=other").exits(4).said
    time.sleep(1)
    redis.client.replicaof("NO", "ONE")
    run.exits(0)
    job.verify()
    assert provider.stats.billed_twice == 0
    assert len(worker.logged("ready")) == 1


def test_a_short_seeded_chaos_run_ends_with_every_row_right_and_once(rig):
    """`chaos` checks that no row was sent twice but those of a dead worker's open shards."""
    outcome = chaos(rig, rows=12_000, kills=5, seed=1, concurrency=64)
    assert set(outcome.kills) == set(VICTIMS)
    assert 0 < outcome.at_risk < 10_000, "or that check could hardly fail"
