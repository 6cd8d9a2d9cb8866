"""Shards are ordinary Celery tasks: queues route them, and Celery's tools see and stop them."""

import json
import re
import sys

import httpx
import pytest

from testbed.cluster import PASSWORD, Worker
from testbed.rig import free_port

CELERY = (sys.executable, "-m", "celery")
USERS_APP = """
import celery, rowcall_workers

app = celery.Celery("shop", broker={url!r})
app.conf.update({settings})
rowcall_workers.register(app)

@app.task(name="greet")
def greet():
    open("greeted", "w").close()
"""


def celery(rig, redis, *words):
    return rig.start(*CELERY, "-b", redis.url, "-A", "rowcall_workers", *words)


def users_worker(rig, url, *flags, **settings):
    (rig.folder / "shop.py").write_text(USERS_APP.format(url=url, settings=settings))
    return rig.start(*CELERY, "-A", "shop", "worker", "-l", "info", *flags)


def test_shards_wait_in_their_own_queue_until_its_first_worker_starts(redis, provider, job):
    other = redis.worker_process().ready()
    job.load(50)
    flags = (*redis.flags, "--queue", "gpu")
    said = job.run(*flags, "--wait-for-workers", 1, exits=4).said
    assert re.search("No worker is alive.*rowcall worker .* --queue gpu To resume", said)
    assert not redis.client.exists("rowcall:gpu"), "or an autoscaler would start workers for it"

    run = job.start(*flags, "--wait-for-workers", 600)
    run.until(lambda: redis.client.llen("rowcall:gpu"), "a task in the queue")
    redis.client.flushall()
    run.until(lambda: redis.client.llen("rowcall:gpu"), "the task to be sent again")
    assert provider.stats.requests == 0
    redis.worker("--queue", "gpu")
    run.exits(0)
    job.verify()
    assert not other.logged("shard ended")


def test_inspect_and_flower_show_the_job_the_shard_and_its_rows(rig, redis, provider, job):
    worker, port = redis.worker_process().ready(), free_port()
    rig.environment["FLOWER_UNAUTHENTICATED_API"] = "true"
    flower = celery(rig, redis, "flower", "--address=127.0.0.1", f"--port={port}")
    flower.until_it_says("connected to redis")

    def api(path):
        return httpx.get(f"http://127.0.0.1:{port}/{path}", trust_env=False, timeout=30)

    flower.until(lambda: api("api/workers?status=1").json(), "the worker's heartbeat")
    job.load(30)
    run = provider.stall(job, *redis.flags, after=10, waiting=1)
    inspected = celery(rig, redis, "inspect", "active", "--json", "-t", 5).exits(0)
    ((name, tasks),) = json.loads(inspected.stdout).items()
    task = min(tasks, key=lambda each: each["time_start"])
    assert (task["kwargs"]["job"], task["kwargs"]["rows"]) == (str(job.output.folder), 30)
    flower.until(lambda: api("api/tasks?state=STARTED").json(), "the task to show")
    settings = api(f"api/workers?refresh=1&workername={name}").text
    assert "broker_read_url" in settings
    assert PASSWORD not in settings

    provider.release()
    run.exits(0)
    flower.until(lambda: task["id"] in api("api/tasks?state=SUCCESS").json(), "its success")
    shown = api(f"api/task/info/{task['id']}").json()
    assert task["kwargs"]["shard"] in shown["kwargs"]
    assert re.fullmatch(r"{'sent': (\d\d), 'ok': \1, 'failed': 0}", shown["result"])
    assert worker.process.exit_code is None


def test_a_shutdown_through_celery_keeps_the_requests_in_flight(rig, redis, provider, job):
    worker = redis.worker().ready()
    job.load(200)
    job.edit(limits={"concurrency": 8})
    run = provider.stall(job, *redis.flags, after=20, waiting=8)
    celery(rig, redis, "control", "shutdown")
    run.until_it_says("waiting for a worker")
    provider.release()
    worker.process.exits(0)
    assert provider.stats.requests == 28
    redis.worker_process()
    run.exits(0)
    job.verify()
    assert provider.stats.requests == 200


def test_a_worker_without_the_key_leaves_the_shards_to_one_that_has_it(redis, provider, job):
    unfit = redis.worker_process(SIM_API_KEY=None).ready()
    job.load(3000)
    run = job.start(*redis.flags, "--wait-for-workers", 600)
    run.until_it_says("sim_api_key is not set")
    redis.worker_process()
    run.exits(0)
    job.verify()
    assert provider.stats.requests == 3000
    assert len([entry for entry in unfit.log if entry["level"] == "ERROR"]) <= 2


def test_a_second_job_does_not_wait_behind_a_stalled_one(rig, redis, provider, job):
    redis.worker_process().ready()
    job.load(20_000)
    job.edit(limits={"concurrency": 4})
    stalled = provider.stall(job, *redis.flags, after=0, waiting=4)
    stalled.until(lambda: redis.client.llen("rowcall:rowcall"), "its spare shards to wait")
    other = rig.job(rig.provider(), "other")
    other.load(20)
    other.run(*redis.flags)
    other.verify()


@pytest.mark.no_fork  # the version is read on import
def test_versions_work_together_if_they_speak_one_protocol(rig, redis, provider, job):
    metadata = rig.folder / "later" / "rowcall-99.0.dist-info" / "METADATA"
    metadata.parent.mkdir(parents=True)
    metadata.write_text("Metadata-Version: 2.1\nName: rowcall\nVersion: 99.0\n")
    redis.worker_process(PYTHONPATH=rig.folder / "later").ready()
    (report,) = redis.client.mget(redis.names("rowcall:report:*"))
    assert json.loads(report)["version"] == "99.0"
    job.run(*redis.flags)
    job.verify()

    send = (
        "from rowcall_workers import app;"
        "app.send_task('rowcall.shard', kwargs={'protocol': 99, 'novel': 1})"
    )
    rig.start(
        sys.executable, "-c", send, env=rig.environment | {"ROWCALL_BROKER": redis.url}
    ).exits(0)
    worker = redis.worker_process(ROWCALL_QUEUE="other").process  # only to wait with

    def put_back():
        messages = redis.client.lrange("rowcall:rowcall", 0, -1)
        return any(json.loads(message)["headers"]["retries"] for message in messages)

    worker.until(put_back, "the task of another protocol to be put back")


@pytest.mark.parametrize(
    "flags",
    [
        ("-Q", "rowcall", "-P", "threads"),
        ("-c", 2),
        ("-P", "threads"),
    ],
    ids=["advised", "prefork", "shared"],
)
def test_a_users_own_app_works_on_shards_and_on_its_own_tasks(rig, redis, provider, job, flags):
    worker = users_worker(rig, redis.url, *flags)
    worker.until_it_says("ready.")
    job.load(2500)
    job.run(*redis.flags)
    job.verify()
    assert provider.stats.requests == 2500
    shared = "-Q" not in flags
    assert ("a worker of its own" in worker.said) == shared
    if shared:
        rig.start(*CELERY, "-A", "shop", "call", "greet").exits(0)
        worker.until((rig.folder / "greeted").exists, "its own task")
    Worker(worker).drain()
    worker.exits(0)


def test_the_limits_that_an_app_sets_on_its_tasks_leave_shards_alone(rig, redis, provider, job):
    limits = {"task_time_limit": 1, "task_default_rate_limit": "1/h"}
    worker = users_worker(rig, redis.url, "-c", 1, result_backend=redis.url, **limits)
    worker.until_it_says("ready.")
    provider.set(latency_seconds=1.5)
    for rows in (2, 4):
        job.load(rows)
        job.run(*redis.flags)
        job.verify()
        assert provider.stats.requests == rows
    assert not redis.names("celery-task-meta-*")


def test_an_app_that_cannot_reach_the_queue_says_so_at_its_start(rig, redis):
    prefixed = {"broker_transport_options": {"global_keyprefix": "shop:"}}
    assert "global_keyprefix" in users_worker(rig, redis.url, **prefixed).exits(1).said
    assert "must be Redis" in users_worker(rig, "memory://").exits(1).said
    assert "accept_content" in users_worker(rig, redis.url, accept_content=["yaml"]).exits(1).said


def test_importing_the_package_builds_nothing(rig):
    check = (
        "import sys, threading, rowcall_workers; from celery import _state;"
        "assert not _state._apps and threading.active_count() == 1 and 'rowcall' not in sys.modules"
    )
    wrong = {"ROWCALL_BROKER": "no address", "ROWCALL_ALLOW_KEY": "no pair"}
    rig.start(sys.executable, "-c", check, env=rig.environment | wrong).exits(0)
