"""The manual's ACL user can do all of rowcall's work, and nothing else."""

import json
import re
import sys

import pytest
from redis import Redis
from redis.exceptions import NoPermissionError

from rowcall.backends.cluster.connection.checks import ACL_RULES
from testbed import CHECKOUT
from testbed.job import ROWCALL

PRINT_EVENTS = """
from rowcall_workers import app
with app.connection() as connection:
    handlers = {"*": lambda event: print(event["type"], flush=True)}
    app.events.Receiver(connection, handlers).capture()
"""


def test_the_manuals_user_runs_jobs_workers_control_and_events(rig, redis, provider, job):
    manual = (CHECKOUT / "docs/howto/production.md").read_text()
    (line,) = re.findall("^ACL SETUSER .*", manual, re.MULTILINE)
    assert line.endswith(ACL_RULES), "errors advise other rules than the manual"
    redis.client.execute_command(line.replace("PASSWORD", "p@ss;word"))
    url = f"redis://rowcall:p%40ss;word@127.0.0.1:{redis.port}/3"
    rig.environment["ROWCALL_BROKER"] = url
    redis.client.execute_command("ACL SETUSER default off")  # the test's own connection stays

    worker = redis.worker("--broker", url).ready()
    events = rig.start(sys.executable, "-c", PRINT_EVENTS)
    events.until_it_says("worker-heartbeat")
    job.edit(limits={"concurrency": 4}, budget={"tokens": 10**6})
    run = provider.stall(job, after=5)
    inspect = (
        sys.executable,
        "-m",
        "celery",
        "-A",
        "rowcall_workers",
        "inspect",
        "--json",
        "-t",
        5,
    )
    active, conf = rig.start(*inspect, "active"), rig.start(*inspect, "conf")
    assert "ready" in rig.start(ROWCALL, "workers").exits(0).stdout
    (tasks,) = json.loads(active.exits(0).stdout).values()
    assert {task["name"] for task in tasks} == {"rowcall.shard"}
    assert "ss;word" not in conf.exits(0).stdout
    provider.release()
    run.exits(0)
    job.verify()
    events.until_it_says("task-succeeded")
    worker.drain()
    worker.process.exits(0)

    # Only the warning about eviction goes without.
    assert {entry["object"] for entry in redis.client.acl_log()} <= {"info"}
    with Redis.from_url(url) as client, pytest.raises(NoPermissionError):
        client.get("another-teams-key")
