"""What holds for every kind of object store."""

import io
import json
import os
import random
import select
import shutil
import socket
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable, TableFeatures, write_deltalake

import rowcall
from rowcall.storage import Location
from rowcall.storage.faults import FileReplaced
from rowcall.storage.stores.reading import WHOLE_BYTES
from rowcall.storage.versions import settled_version
from testbed.fake import KEY, answer
from testbed.job import KEY_VARIABLE, tickets
from testbed.rig import Rig, free_port
from testbed.stores import AzureStore, GoogleStore, Store
from tests.cluster.test_orchestrators import ending
from tests.support import inputs
from tests.support.commands import command, printed
from tests.support.lakes import (
    delete_from_delta_file,
    delete_from_iceberg_file,
    delta_actions,
    folder_of,
    iceberg_catalog,
    numbered,
)


@pytest.fixture(scope="module", params=[Store, GoogleStore, AzureStore])
def store(request, tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("store")) as rig:
        yield request.param(rig)


@pytest.fixture(autouse=True)
def environment(rig, store, monkeypatch):
    """Only the store's settings. A request to any other host, as for a token, fails the test."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "AZURE_")):
            monkeypatch.delenv(name)
            del rig.environment[name]
    with socket.create_server(("127.0.0.1", 0)) as trap:
        proxies = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        settings = dict.fromkeys(proxies, f"http://127.0.0.1:{trap.getsockname()[1]}")
        rig.environment |= store.environment | settings
        for name in [*store.environment, *settings, "NO_PROXY", "no_proxy", "XDG_STATE_HOME"]:
            monkeypatch.setenv(name, rig.environment[name])
        yield
        assert not select.select([trap], [], [], 0)[0], "a request was sent to another host"


@pytest.fixture
def root(rig, store):
    """A folder of the test's own."""
    return Location.of(f"{store.url}/{rig.folder.name}")


def parquet(table):
    table.write_parquet(file := io.BytesIO(), compression="uncompressed")
    return file.getvalue()


def padded(ids, seed=0):
    """Tickets whose file is too large to be fetched whole."""
    draw = random.Random(seed)
    size = WHOLE_BYTES // len(ids)
    return tickets(ids).with_columns(padding=pl.Series([draw.randbytes(size).hex() for _ in ids]))


def test_files_are_written_listed_read_and_deleted_under_any_name(store, root):
    names = ["a b+é.txt", "day=1%2F2/#?.txt", "empty"]
    for name, data in zip(names, [b"one", b"two", b""], strict=True):
        (root / name).write_bytes(data)
    assert store.read(f"{root.name}/{names[1]}") == b"two"
    listed = root.files(recursive=True)
    assert list(listed) == [root / name for name in names]
    assert list(root.files()) == [root / names[0], root / names[2]]
    assert [file.open().read() for file in listed] == [b"one", b"two", b""]
    assert [file.open(info).read() for file, info in listed.items()] == [b"one", b"two", b""]
    assert [file.info().etag for file in listed] == [info.etag for info in listed.values()]
    assert (root.is_folder(), root.is_file(), (root / "day").exists()) == (True, False, False)
    for file in [*listed, root / "never there"]:
        file.delete()
    assert not root.files(recursive=True)
    assert (root / "empty").read_json() is None


def test_the_marks_that_other_tools_leave_for_folders_are_no_files(store, root):
    for folder in ("full", "hollow"):
        store.files.create_dir(f"{store.name}/{root.name}/{folder}")
    store.write(f"{root.name}/full/a.csv", b"a")
    assert (
        list(root.files(recursive=True)) == list((root / "full").files()) == [root / "full/a.csv"]
    )


def test_a_write_that_fails_leaves_the_old_file(root):
    def write_half():
        with (root / "a").replacing() as file:
            file.write(b"new")
            raise RuntimeError

    (root / "a").write_bytes(b"old")
    with pytest.raises(RuntimeError):
        write_half()
    assert (root / "a").read_bytes() == b"old"


def test_a_large_file_reads_the_same_at_any_place_and_never_mixes_two_versions(root):
    draw, file = random.Random(0), root / "large"
    file.write_bytes(data := draw.randbytes(11 * WHOLE_BYTES))  # uploaded in several parts
    for opened in (file.open(), file.open(root.files()[file])):
        for _ in range(40):
            place, size = draw.randrange(len(data) + 1), int(2 ** draw.uniform(0, 22))
            opened.seek(place)
            assert opened.read(size) == data[place : place + size]
    opened = file.open()
    file.write_bytes(data[::-1])
    with pytest.raises(FileReplaced):
        opened.read()


def test_an_overwrite_of_the_same_size_shows_at_once(root):
    file, versions = root / "a", []
    for digit in range(10):
        file.write_bytes(b"%d" % digit)
        info = root.files()[file]
        assert file.open(info).read() == b"%d" % digit
        versions.append(settled_version(info))
    assert len(set(versions) - {None}) == 10


def test_a_job_runs_on_workers_and_is_scored_exported_and_cleaned(
    store, root, redis, provider, job
):
    first, second = padded(range(20)), tickets(range(20, 30))
    store.write(f"{root.name}/in/1.parquet", parquet(first))
    store.write(f"{root.name}/in/2.parquet", parquet(second))
    gold = "".join(json.dumps({"id": n, "label": answer(n)["label"]}) + "\n" for n in range(30))
    store.write(f"{root.name}/gold.jsonl", gold.encode())
    job.rows, out = pl.concat([first, second], how="diagonal"), (root / "out").url
    job.edit(input=(root / "in").url, output=out, key="id")
    redis.worker_process().ready()
    job.run(*redis.flags)
    store.download(f"{root.name}/out", job.output.folder)
    job.verify()
    scores = printed("eval", out, "--gold", "label", "--gold-file", root / "gold.jsonl")
    assert scores["label"]["accuracy"] == 1
    command("export", out, root / "labels.csv")
    assert pl.read_csv(store.read(f"{root.name}/labels.csv"))["ref"].to_list() == list(range(30))
    command("clean", out, "--yes")
    job.run()
    assert printed("show", out, 29)["status"] == "ok"
    assert provider.stats.requests == 30


def test_a_night_reads_a_file_that_was_overwritten_with_as_many_bytes(store, root, provider, job):
    job.edit(input=(root / "in").url, output=(root / "out").url, key="id", partition_by="day")
    store.write(f"{root.name}/in/day=1/a.csv", tickets([10]).write_csv().encode())
    for row in (11, 12):
        store.write(f"{root.name}/in/day=2/a.csv", tickets([row]).write_csv().encode())
        job.run()
    assert (root / "out/summary.json").read_json()["partitions"]["written"] == ["day=2"]
    written = pl.read_parquet(store.read(f"{root.name}/out/results/day=2/part-0.parquet"))
    assert written["ref"].to_list() == [12]
    assert provider.stats.requests == 3


def test_partitions_are_read_by_every_command_and_by_another_job(store, root, job, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    job.load(tickets(6).with_columns(day=pl.Series(["a/b", None, "é"] * 2), gold="id"))
    out = (root / "out").url
    job.edit(output=out, key="id", partition_by="day")
    results = rowcall.run(job.file, progress=False)
    assert sorted(results.table["ref"]) == list(range(6))
    shown = printed("show", out, "--key", 3)
    assert (shown["partition"], shown["records"][0]["answer"]) == ("day=a%2Fb", answer(3))
    assert printed("eval", out, "--gold", "ref=gold")["ref"]["right"] == 6
    command("export", out, job.folder / "all.parquet")
    assert pl.read_parquet(job.folder / "all.parquet").equals(results.table)
    second = rowcall.run(job.file, input=out, output=job.folder / "second", progress=False)
    assert second.table.select("day", "ref").equals(results.table.select("day", "ref"))


def test_a_large_file_that_is_replaced_during_a_run_is_published_as_it_now_is(
    store, root, provider, job
):
    store.write(f"{root.name}/in.parquet", parquet(padded(range(20))))
    job.edit(input=(root / "in.parquet").url)
    run = provider.stall(job, after=10)
    job.rows = padded(range(20), seed=1).reverse()
    store.write(f"{root.name}/in.parquet", parquet(job.rows))
    provider.release()
    run.exits(0)
    job.verify()


def test_one_run_holds_the_output(rig, root, provider, job):
    job.edit(output=(root / "out").url)
    run = provider.stall(job, after=5)
    elsewhere = rig.environment | {"XDG_STATE_HOME": str(rig.folder / "another machine")}
    assert "Another run is using" in job.start(env=elsewhere).exits(2).said
    provider.release()
    run.exits(0)
    assert not (root / "out/.rowcall/holders").files()


def test_attachments_come_only_from_their_folder(store, root, provider, job):
    for key in ("notes/a.txt", "secret.txt"):
        store.write(f"{root.name}/{key}", b"A note.")
    paths = ["a.txt", (root / "notes/a.txt").url, "../secret.txt", "b.txt", "gs://other/a.txt"]
    job.load(tickets(5).with_columns(note=pl.Series(paths)))
    job.edit(attach=[{"column": "note", "folder": (root / "notes").url}])
    job.run(exits=3)
    job.verify(failed=dict.fromkeys([2, 3, 4], "input"))


def test_a_missing_bucket_is_named_with_the_stores_own_remedy(store, provider, job):
    job.edit(input=f"{store.scheme}://absent/in")
    said = job.run(exits=2).said
    assert f"Cannot read {store.scheme}://absent/in" in said
    assert Location(store.url).store_kind.credentials in said
    assert provider.stats.requests == 0


def test_a_store_that_is_out_of_reach_is_retryable(rig, store, root, job):
    port, closed = store.address.split(":")[2].partition("/")[0], str(free_port())
    absent = {name: value.replace(port, closed) for name, value in store.environment.items()}
    job.edit(output=root.url)
    run = job.start("--json", env=rig.environment | absent).exits(4)
    assert ending(run) == ("storage", True)
    assert f"127.0.0.1:{closed} does not answer" in run.said


def test_a_delta_and_an_iceberg_table_are_read_at_their_snapshots(rig, store, root):
    rows = numbered(range(5000), day="a b%/é")
    write_deltalake(delta := rig.folder / "delta", rows, partition_by="day")
    DeltaTable(delta).alter.add_feature(TableFeatures.DeletionVectors, True)
    delete_from_delta_file(delta, delta_actions(delta, "add")[0], [0])
    with iceberg_catalog(rig.folder) as catalog:
        iceberg = catalog.create_table("lake.iceberg", rows.schema)
        iceberg.update_spec().add_identity("day").commit()
        iceberg.append(rows)
        delete_from_iceberg_file(iceberg, next(iter(iceberg.scan().plan_files())).file, [0])
    for folder in (delta, folder_of(iceberg)):
        for file in filter(Path.is_file, folder.rglob("*")):
            store.upload(file, f"{root.name}/my {folder.name}/{file.relative_to(folder)}")
        shutil.rmtree(folder)
        [found] = inputs.opened(root / f"my {folder.name}").own_rows(None, len(rows))
        assert found.whole() == rows.slice(1).to_pylist()
