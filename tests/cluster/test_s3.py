"""Input and output on a real S3-compatible server."""

import json
import os
import sys

import polars as pl
import pyarrow as pa
import pytest
from pyarrow.fs import FileSelector

from rowcall.storage import Ledger, Location, Record
from testbed.fake import KEY
from testbed.job import KEY_VARIABLE, tickets
from testbed.rig import Rig
from testbed.stores import Store, StoreProxy
from tests.support.commands import command, printed
from tests.support.dialogues import Course, Dialogues
from tests.support.runs import Runner
from tests.support.traces import holding


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    """One for all tests, since a new server holds up writes for its first 15 seconds."""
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


@pytest.fixture
def elsewhere(rig, store, monkeypatch):
    """Make this process a machine that shares only the store."""
    for name, value in (store.environment | {"XDG_STATE_HOME": rig.folder / "other"}).items():
        monkeypatch.setenv(name, str(value))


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
    redis.worker_process().ready()
    assert "Going on without worker" in job.run(*redis.flags).said
    assert not job.output.folder.exists()
    store.download(f"{job.key}/out", job.output.folder)
    job.verify()
    assert provider.stats.requests == 300


def test_another_machine_sees_reports_on_and_cleans_a_run(elsewhere, store, redis, provider, job):
    out = "s3://bucket/out"
    job.load(20)
    store.upload(job.input, "in/part.parquet")
    job.edit(input="s3://bucket/in", output=out, limits={"concurrency": 2})
    redis.worker_process().ready()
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


@pytest.fixture
def proxy(rig, job, store):
    """The store can be reached only through it."""
    with StoreProxy(store) as proxy:
        rig.environment |= proxy.environment
        yield proxy


def test_a_bucket_in_another_region_is_reached_through_a_proxy(proxy, store, job):
    proxy.region = "eu-west-1"
    job.run()
    store.download(f"{job.key}/out", job.output.folder)
    job.verify()


def test_a_bucket_that_forbids_deleting_is_refused_before_anything_is_paid(proxy, provider, job):
    proxy.forbidden = {"DELETE"}
    assert "s3:DeleteObject" in job.run(exits=2).said
    proxy.forbidden = {"PUT", "POST"}
    said = job.run(exits=4).said
    assert "AWS credentials" in said
    assert "disk" not in said
    assert provider.stats.requests == 0


def test_a_claim_that_nobody_contests_is_written_once(proxy, provider, job):
    run = provider.stall(job, after=10)
    run.until(lambda: proxy.count("GET", "holders") > 3, "a few looks at the claims")
    assert proxy.count("PUT", "holders/") == 1


def test_many_small_files_in_a_store_are_read_in_order(rig, store, provider):
    job = rig.job(provider)
    job.rows = tickets(150)
    for n in range(150):
        with store.files.open_output_stream(f"bucket/many/part={n // 100}/{n:03}.jsonl.gz") as file:
            file.write(job.rows[n].write_ndjson().encode())
    job.edit(input="s3://bucket/many")
    job.start(env=rig.environment | store.environment).exits(0)
    job.verify()
    assert job.output.results["part"].to_list() == ["0"] * 100 + ["1"] * 50


def test_another_machine_goes_on_with_rows_that_were_stopped_halfway(
    rig, store, vendor, elsewhere, monkeypatch
):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    job = rig.job(vendor, "halfway")
    dialogues, runner = (
        Dialogues(job, vendor, [Course(1, 1, None)] * 2, samples=1, dissent=False),
        Runner(job),
    )
    job.edit(output=f"s3://bucket/{rig.folder.name}")
    dialogues.on_request = runner.interrupt

    for machine in range(3):
        monkeypatch.setenv("XDG_STATE_HOME", str(rig.folder / f"machine-{machine}"))
        runner.run()

    store.download(rig.folder.name, job.output.folder)
    job.verify()
    assert dialogues.tool_runs == dialogues.tool_calls
    assert not (Location(job.settings["output"]) / ".rowcall/steps").files()
    assert set(dialogues.asked.values()) == {1}


def test_credentials_come_from_a_profile_and_a_wrong_profile_is_named(rig, store, job):
    keys = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    lines = [f"{name.lower()} = {rig.environment.pop(name)}" for name in keys]
    (file := rig.folder / "credentials").write_text("\n".join(["[labels]", *lines]))
    rig.environment |= {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_CONFIG_FILE": os.devnull}
    assert "(lables)" in job.start(env=rig.environment | {"AWS_PROFILE": "lables"}).exits(2).said
    job.start(env=rig.environment | {"AWS_PROFILE": "labels"}).exits(0)
    store.download(f"{job.key}/out", job.output.folder)
    job.verify()


def test_an_accumulated_row_moves_between_partitions(store, provider, job):
    job.edit(key="id", accumulate=True, partition_by="day")
    for ids, day in (([1, 2], "a"), ([3], "b"), ([3, 4], "c")):
        job.load(tickets(ids).with_columns(day=pl.lit(day)))
        store.upload(job.input, f"{job.key}/in/part.parquet")
        job.run()
    summary = json.loads(store.read(f"{job.key}/out/summary.json"))
    assert summary["partitions"] == {"written": ["day=c"], "removed": ["day=b"]}
    assert summary["ok"] == provider.stats.requests == 4


def test_forget_erases_a_row_from_the_bucket_and_from_this_machines_journal(
    rig, store, provider, job
):
    job.edit(key="id", transcript=True)
    job.run()
    job.edit(prompt="Again: {{ text }}")
    provider.clear()
    provider.stall(job, after=100, waiting=8).kill()
    provider.release()
    assert holding(rig.folder / "state", "#3#")
    said = job.start("--key", "3", "--yes", verb="forget").exits(0).output
    assert "erased 2 answers" in said
    assert "any other machine" in said
    copy = job.folder / "copy"
    for info in store.files.get_file_info(FileSelector(f"bucket/{job.key}/out", recursive=True)):
        if info.is_file:
            (copy / info.path).parent.mkdir(parents=True, exist_ok=True)
            (copy / info.path).write_bytes(store.read(info.path.removeprefix("bucket/")))
    assert holding(copy, "#4#")
    assert holding(copy, "#3#") == holding(rig.folder / "state", "#3#") == []
    job.run()
    assert provider.stats.billed_twice == 8 + 1


def test_a_file_is_fetched_once_and_an_idle_run_fetches_none(proxy, store, job):
    for n in range(12):
        store.write(f"{job.key}/days/day={n}/a.csv", tickets([n]).write_csv().encode())
    job.edit(input=f"s3://bucket/{job.key}/days", key="id", partition_by="day")
    job.run()
    assert (proxy.count("GET", "a.csv"), proxy.count("HEAD", "a.csv")) == (12, 0)
    assert not [url for method, url in proxy.requests if method == "PUT" and url.endswith("/")]
    proxy.requests.clear()
    job.run()
    assert not [url for _, url in proxy.requests if "day%3D" in url or "/ledger/" in url]


def test_segments_are_fetched_together_and_only_once(proxy, job, monkeypatch):
    for name, value in proxy.environment.items():
        monkeypatch.setenv(name, value)
    ledger = Ledger(Location(job.settings["output"]))
    for n in range(8):
        ledger.seal(str(n), [Record(f"0{n}" * 16, "ok", n, 0.0, 1, 1, 1).line()])
    proxy.delay_s, proxy.most_waiting = 0.2, 0
    for _ in range(2):
        assert pa.concat_tables(ledger.read(["id"]))["id"].to_pylist()[-1] == bytes([7] * 16)
    assert proxy.count("GET", "/ledger/") == 8
    assert proxy.most_waiting > 1


def test_a_process_forked_after_a_request_is_refused_and_does_not_hang(rig, store):
    script = (
        "import os, sys; from rowcall.storage import Location; sys.tracebacklimit = 0; "
        "file = Location('s3://bucket/a'); file.info(); os.wait() if os.fork() else file.info()"
    )
    run = rig.start(sys.executable, "-c", script, env=rig.environment | store.environment)
    assert '"spawn" method' in run.exits(0).said
