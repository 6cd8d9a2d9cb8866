"""A cluster's run on S3, as another machine sees it."""

import pytest

from rowcall.storage import location
from tests.support.cluster import Store
from tests.support.commands import command, printed


@pytest.fixture
def store(rig, monkeypatch):
    store = Store(rig)
    rig.environment |= store.environment
    for name, value in (store.environment | {"XDG_STATE_HOME": rig.folder / "other"}).items():
        monkeypatch.setenv(name, str(value))
    location._filesystem.cache_clear()
    yield store
    location._filesystem.cache_clear()


def test_it_is_seen_reported_on_and_cleaned(store, redis, provider, job):
    out = "s3://bucket/out"
    store.upload(job.input, "in/part.parquet")
    job.edit(input="s3://bucket/in", output=out, limits={"concurrency": 2})
    redis.worker().ready()
    run = provider.stall(job, *redis.flags, after=10)
    run.until(lambda: printed("status", out)["state"] == "running", "its progress")
    assert printed("status", out)["shards"] > 0
    command("status", out, "--snapshot")
    assert printed("show", out, 19)["status"] == "pending"
    provider.release()
    assert "20 ok" in command("status", out, "--watch").stdout
    run.exits(0)
    command("report", out)
    job.load(15)
    store.upload(job.input, "in/part.parquet")
    job.run()
    assert "Dropped 5 paid" in command("clean", out, "--unused", "--yes").stderr
    assert printed("show", out, 14)["status"] == "ok"
