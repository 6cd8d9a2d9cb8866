"""A run takes over from a dead cluster run, without its broker or with another one."""

import pytest

import rowcall
from rowcall.backends.cluster.coordinator import recovery
from testbed.cluster import PASSWORD, Redis
from testbed.fake import KEY
from testbed.job import KEY_VARIABLE
from testbed.sentinel import SentinelGroup
from tests.support.traces import holding, linked_to

ROWS, ANSWERED, IN_FLIGHT = 100, 40, 4


@pytest.fixture
def impatient(monkeypatch):
    """For runs in this process, where no worker is left to wait for."""
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    monkeypatch.setattr(recovery, "_SELF_SEALED_S", 0)


def kill_mid_run(provider, job, flags, worker=None):
    """Kill the coordinator, and then the worker, whose answers are thus only in Redis."""
    job.load(ROWS)
    job.edit(limits={"concurrency": IN_FLIGHT})
    run = provider.stall(job, *flags, after=ANSWERED, waiting=IN_FLIGHT)
    run.kill()
    if worker:
        worker.process.kill()
    provider.release()


def test_without_the_password_it_waits_for_a_live_worker_to_seal(redis, provider, job):
    redis.worker_process().ready()
    kill_mid_run(provider, job, redis.flags)
    job.run()
    job.verify()
    assert provider.stats.requests == ROWS


def with_private_certificate(rig):
    redis = Redis(rig, tls=True)
    redis.flags = ("--broker", f"{redis.url}?ssl_ca_certs={redis.certificate}")
    return redis


@pytest.mark.parametrize("start", [Redis, SentinelGroup, with_private_certificate])
def test_answers_behind_a_login_are_not_bought_again(rig, provider, job, impatient, start):
    redis = start(rig)
    kill_mid_run(provider, job, redis.flags, redis.worker_process().ready())

    with pytest.raises(rowcall.Unfinished, match="rowcall cancel JOB --broker URL"):
        rowcall.run(job.file)
    assert job.output.summary["reason_code"] == "broker_unusable"
    assert provider.stats.requests == ANSWERED + IN_FLIGHT

    job.start(*redis.flags, verb="cancel").exits(0)
    job.run()
    job.verify()
    assert provider.stats.billed_twice == IN_FLIGHT


def test_a_run_on_another_redis_collects_the_answers_from_the_first(rig, redis, provider, job):
    redis.client.config_set("requirepass", "")
    flags = ("--broker", redis.url.replace(f":{PASSWORD}@", ""))
    other = Redis(rig)
    other.worker_process()
    kill_mid_run(provider, job, flags, redis.worker_process(CELERY_BROKER_URL=flags[1]).ready())
    job.run(*other.flags)
    job.verify()
    assert provider.stats.billed_twice == IN_FLIGHT
    assert not redis.names("*journal*")


def test_shards_whose_redis_is_gone_are_sent_again(redis, provider, job, impatient, caplog):
    kill_mid_run(provider, job, redis.flags, redis.worker_process().ready())
    redis.kill()
    rowcall.run(job.file)
    job.verify()
    assert "unfinished shards are sent again" in caplog.text
    assert provider.stats.billed_twice == ANSWERED + IN_FLIGHT


def test_forget_takes_a_rows_answer_out_of_redis_and_keeps_the_others(redis, provider, job):
    job.edit(key="id")
    kill_mid_run(provider, job, redis.flags, redis.worker_process().ready())
    assert redis.names("rowcall:journal:*")
    assert holding(job.output.folder, "#3#")
    job.load(n for n in range(ROWS) if n != 3)

    refused = job.start("--key", "3", "--yes", verb="forget").exits(2)
    assert "--broker" in refused.said
    receipt = rowcall.forget(job.file, keys=[3], broker=redis.flags[1])

    assert (receipt.answers, receipt.used_redis) == (1, True)
    assert not redis.names("rowcall:journal:*")
    assert holding(job.output.folder, "#3#") == linked_to(job.output.folder, 3) == []
    job.run()
    job.verify()
    assert provider.stats.billed_twice == IN_FLIGHT
