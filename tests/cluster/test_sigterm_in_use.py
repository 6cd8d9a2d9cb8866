"""SIGTERM to a coordinator, and to a run whose output is on a real S3-compatible server."""

import json
import signal
import time

from pyarrow.fs import FileSelector

from testbed.stores import Store
from tests.acceptance.test_orchestrators import ending, history
from tests.acceptance.test_sigterm import INTERRUPTED, PAST_THE_GRACE_S, PUBLISHING, terminate
from tests.support.commands import printed
from tests.support.holding import Hold


def test_a_coordinator_waits_for_its_workers_answers_and_not_for_publishing(
    rig, redis, job, provider
):
    job.edit(limits={"concurrency": 4})
    redis.worker_process().ready()
    rig.environment, plain = Hold(rig, PUBLISHING).environment, rig.environment
    run = provider.stall(job, *redis.flags, after=5, waiting=4)
    run.signal(signal.SIGTERM)
    run.until_it_says("stopping")
    time.sleep(PAST_THE_GRACE_S)
    provider.release()
    run.exits(143)

    assert ending(line := history(job)[-1]) == INTERRUPTED
    assert line["run_ok"] == provider.stats.requests
    status = printed("status", job.file)
    assert (status["state"], status["shards"]) == ("unpublished", 0)
    rig.environment = plain
    job.run()
    job.verify()
    assert provider.stats.requests == 20


def test_the_claim_on_a_store_is_released(rig, job, provider):
    store = Store(rig)
    rig.environment |= store.environment
    job.edit(output="s3://bucket/out")

    def claims():
        folder = FileSelector("bucket/out/.rowcall/holders", allow_not_found=True)
        return store.files.get_file_info(folder)

    run = Hold(rig, PUBLISHING).start(job)
    assert claims()
    terminate(run)

    assert not claims()
    with store.files.open_input_stream("bucket/out/runs.jsonl") as file:
        assert ending(json.loads(file.read())) == INTERRUPTED
    assert json.loads(job.run("--json").stdout)["ok"] == 20
    assert provider.stats.requests == 20
