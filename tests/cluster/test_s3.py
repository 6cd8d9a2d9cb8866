"""Input and output on a real S3-compatible server."""

import pytest

from tests.support.cluster import Store
from tests.support.rig import Rig


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("store")) as rig:
        yield Store(rig)


@pytest.fixture
def job(rig, job, store):
    rig.environment |= store.environment
    job.load(300)
    job.key = rig.folder.name
    store.upload(job.input, f"{job.key}/in/part.parquet")
    bucket = f"s3://bucket/{job.key}"
    job.edit(input=f"{bucket}/in", output=f"{bucket}/out", limits={"concurrency": 8})
    return job


def test_a_local_run_holds_its_output_and_after_a_kill_its_journal_is_kept(
    rig, store, provider, job
):
    run = provider.stall(job, after=100, waiting=8)
    elsewhere = rig.environment | {"XDG_STATE_HOME": str(rig.folder / "another machine")}
    assert "Another run is using" in job.start(env=elsewhere).exits(2).said
    run.kill()
    provider.release()
    job.run()
    store.download(f"{job.key}/out", job.output.folder)
    job.verify()
    assert provider.stats.billed_twice == 8


def test_workers_need_no_shared_disk_and_one_that_cannot_read_the_files_says_so(
    store, redis, provider, job
):
    redis.worker(AWS_SECRET_ACCESS_KEY="wrong").ready()
    assert "It cannot read s3://bucket/" in job.run(*redis.flags, exits=4).said
    redis.worker().ready()
    assert "Going on without worker" in job.run(*redis.flags).said
    assert not job.output.folder.exists()
    store.download(f"{job.key}/out", job.output.folder)
    job.verify()
    assert provider.stats.requests == 300
