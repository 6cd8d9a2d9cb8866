"""`partition_by`: a night touches only its own partitions, and ends as a whole run would."""

import asyncio
import datetime
import json
import random
import shutil
from collections import Counter

import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import rowcall
from rowcall import runner
from rowcall.engine.partitions import names
from rowcall.engine.planning.retry import Retry
from rowcall.errors import JobError
from rowcall.storage import Ledger, Location, id_index, merge
from testbed import acts
from testbed.fake import KEY, Act
from testbed.job import KEY_VARIABLE, model_at
from testbed.settings import job_from
from tests.support.lake import Killed, Lake, dying_after, noting_reads
from tests.support.topics import TOPICS, TopicProvider

COMPARED = ["day", "id", "text", "label", "ref", "_index", "_status"]


@pytest.fixture
def lake(tmp_path, vendor):
    return Lake(tmp_path, vendor)


@pytest.fixture
def reads(monkeypatch):
    return noting_reads(monkeypatch)


def test_a_night_reads_and_writes_only_its_own_partitions(lake, reads):
    for day in range(3):
        lake.days(day)
        lake.run()
    history, stamps = set(Ledger(Location.of(lake.out)).segments()), lake.stamps()
    reads.clear()
    lake.days(3)
    summary, requests = lake.run()
    assert (requests, summary.rows, summary.ok) == (5, 20, 20)
    assert (summary.partitions.written, summary.partitions.removed) == (["day=03"], [])
    assert {name for name in reads if isinstance(name, str)} == {"3.parquet"}
    assert reads.isdisjoint(history)
    assert stamps.items() < lake.stamps().items()
    assert summary.input_tokens == lake.table()["_input_tokens"].sum()

    (lake.folder / "0.parquet").unlink()
    summary, requests = lake.run()
    assert (requests, summary.run.dropped, summary.partitions.removed) == (0, 5, ["day=00"])
    assert sorted(path.name for path in (lake.out / "results").iterdir()) == [
        "day=01",
        "day=02",
        "day=03",
    ]


@pytest.mark.parametrize("partition_by", ["day", None])
def test_an_idle_run_reads_no_row_and_no_record(lake, reads, partition_by):
    lake.settings["partition_by"] = partition_by or []
    lake.days(0, 1)
    lake.vendor.scripts = {3: [acts.REFUSED]}
    first, _ = lake.run()
    stamps = lake.stamps()
    reads.clear()
    again, requests = lake.run(limits={"concurrency": 2})
    assert (reads, requests, lake.stamps()) == (set(), 0, stamps)
    whole_table = {"outcome", "rows", "ok", "failed", "failures", "models", "settings", "cost"}
    assert again.model_dump(include=whole_table) == first.model_dump(include=whole_table)


@pytest.mark.parametrize("partition_by", ["day", None])
def test_an_unchanged_input_is_still_published_again_when_anything_else_changed(lake, partition_by):
    lake.settings["partition_by"] = partition_by or []
    lake.days(0, 1)
    lake.run()
    right = lake.table()
    for spoil in (lambda file: file.unlink(), lambda file: file.write_text("edited")):
        spoil(min(file for file in lake.stamps() if "results" in str(file)))
        assert lake.run()[1] == 0
        assert lake.table().equals(right)

    lake.run(name="twin")
    lake.vendor.scripts = {7: [acts.says({"label": "other", "ref": -7})]}
    lake.vendor.tries.clear()
    assert lake.run(rowcall.retry, name="twin", where="id = 7")[1] == 1
    assert lake.run()[1] == 0
    assert lake.table().filter(id=7)["ref"].item() == -7, "the variant shares its ledger"

    lake.run(keep=["id"])
    assert "text" not in lake.table().columns
    for segment in (lake.out / ".rowcall/ledger").iterdir():
        segment.unlink()
    assert lake.run(keep=["id"])[1] == 10


def test_rows_keep_their_own_answers_among_equal_rows(lake):
    numbers = iter(range(100))
    lake.vendor.script = lambda call: Act(json.dumps({"label": "bug", "ref": next(numbers)}))
    for day in "abc":
        lake.write(day, [(day, ord(day), 0)])
        lake.run()
    (lake.folder / "a.parquet").unlink()
    lake.write("c", [("c", ord("c"), 0), ("c", 1, 1)])
    assert lake.run()[1] == 1
    assert lake.table()["ref"].to_list() == [1, 2, 3]
    lake.write("d", [("d", 2, 0), ("d", 3, 0)])
    assert lake.run()[1] == 1, "one takes the answer that day a has left"
    assert lake.table()["ref"].to_list() == [1, 2, 3, 0, 4]


def test_adding_changing_and_removing_partition_by_buys_nothing(lake):
    lake.write("all", [(str(n % 3), n, n % 4) for n in range(12)])
    assert lake.run(partition_by=[])[1] == 12
    plain = lake.table()
    for by in (["day"], ["text", "day"], []):
        summary, requests = lake.run(partition_by=by)
        assert (requests, summary.run.dropped) == (0, 0)
        assert lake.table().select(plain.columns[:5]).sort("id").equals(plain[:, :5])
        assert (lake.out / "results.parquet").exists() != (lake.out / "results").exists()


def test_a_new_column_reaches_every_partition(lake):
    lake.days(0)
    lake.run()
    lake.write("1", [("01", 9, 9)], channel=pl.lit("mail"))
    summary, requests = lake.run()
    assert (requests, summary.partitions.written) == (1, ["day=00", "day=01"])
    assert pl.read_parquet(lake.out / "results")["channel"].to_list() == [None] * 5 + ["mail"]


def test_a_file_that_is_written_again_with_the_same_rows_changes_no_result(lake):
    rows = [(str(n % 3), n, n) for n in range(9)]
    lake.write("all", rows)
    lake.run()
    lake.write("all", [*rows, ("1", 9, 9)])
    assert lake.run()[0].partitions.written == ["day=1"]


def test_retry_finds_its_rows_by_kind_key_and_condition(lake, reads):
    lake.days(0, 1, 2)
    lake.vendor.scripts = {n: [acts.REFUSED, acts.RIGHT] for n in (6, 7, 12)}
    summary, _ = lake.run()
    assert summary.failures["refusal"].example_key == "6"
    assert lake.table("errors").select("day", "id", "_index").rows()[0] == ("01", 6, 1)
    with pytest.raises(JobError, match="Use --key"):
        lake.run(rowcall.retry, indices=[1])
    reads.clear()
    assert lake.run(rowcall.retry)[1] == 3
    assert "0.parquet" not in reads
    summary, requests = lake.run(rowcall.retry, where="day = '02' AND _index > 2")
    assert (requests, summary.partitions.written, summary.ok) == (2, ["day=02"], 15)
    assert lake.vendor.tries[13] == lake.vendor.tries[14] == 2
    assert lake.run(rowcall.retry, keys=[2], where="true")[1] == 1
    assert lake.vendor.tries[2] == 2


def test_a_shared_answer_is_counted_once_however_many_nights_share_it(lake):
    lake.settings["dedupe"] = True
    for day in range(3):
        lake.write(day, [(str(day), day, 0)])
        summary, _ = lake.run()
    assert (summary.ok, summary.input_tokens) == (3, summary.models["sim"].input_tokens)
    assert lake.table()["_attempts"].to_list() == [1, 0, 0]


def test_a_shared_answer_is_counted_once_as_its_first_partition_comes_and_goes(lake, vendor):
    lake.settings["dedupe"] = True
    for day in (1, 2, 0):
        lake.write(day, [(str(day), day, 0)])
        summary, _ = lake.run()
    assert summary.input_tokens == vendor.tokens["input"]
    assert summary.partitions.written == ["day=0", "day=1"]
    assert lake.table()["_attempts"].to_list() == [1, 0, 0]
    (lake.folder / "0.parquet").unlink()
    assert lake.run()[0].input_tokens == vendor.tokens["input"]
    assert lake.table()["_attempts"].to_list() == [1, 0]


def test_an_unfinished_change_of_settings_leaves_the_partitions_as_they_were(lake):
    lake.days(0, 1)
    lake.run()
    stamps, edit = lake.stamps(), {"prompt": "Now {{ text }}", "max_tokens": 20}
    with pytest.raises(rowcall.Unfinished):
        lake.run(**edit, budget={"tokens": 700})
    assert lake.stamps() == stamps
    assert len(lake.table(folder=lake.out / "partial")) == 10
    assert lake.run(**edit)[0].ok == 10
    assert not list((lake.out / "partial").rglob("*.parquet"))


def test_a_table_can_lose_all_its_rows_and_get_them_back(lake):
    lake.days(0)
    lake.run()
    lake.write(0, [])
    with pytest.raises(JobError, match="no rows"):
        lake.run()
    assert lake.run(yes=True)[0].partitions.removed == ["day=00"]
    assert lake.table().is_empty()
    lake.days(0)
    assert (lake.run()[1], len(lake.table())) == (0, 5)


@pytest.mark.parametrize("partition_by", ["day", []])
def test_a_kept_answer_that_a_variant_replaces_is_published_again(lake, partition_by):
    lake.settings |= {"partition_by": partition_by, "on_change": "keep"}
    lake.days(0, 1)
    lake.run()
    lake.run(name="old")
    lake.run(prompt="Label {{ text }}")
    assert lake.run(rowcall.retry, name="old", where="id = 1")[1] == 1
    assert lake.run(prompt="Label {{ text }}")[1] == 0
    assert lake.table().equals(lake.table(folder=lake.out / "old"))


def write_with_pyarrow(folder, by=None):
    table = pa.table({"day": ["00"], "id": [1], "text": ["Ticket #1#"]})
    ds.write_dataset(
        table, folder, format="parquet", partitioning=by, partitioning_flavor=by and "hive"
    )
    return {file: file.read_bytes() for file in folder.rglob("part-0.parquet")}


@pytest.mark.parametrize("by", [None, ["day"]])
def test_a_plain_job_leaves_its_input_in_a_folder_named_like_a_table(lake, by):
    files = write_with_pyarrow(lake.out / "errors", by)
    summary, _ = lake.run(input=str(lake.out / "errors"), partition_by=[])
    assert summary.ok == len(files) == 1
    assert {file: file.read_bytes() for file in files} == files


def test_another_tool_s_partitions_are_not_overwritten(lake):
    files = write_with_pyarrow(lake.out / "results", ["day"])
    lake.days(0)
    with pytest.raises(JobError, match="results holds partitions that rowcall did not write"):
        lake.run()
    assert lake.vendor.tries.total() == 0
    assert {file: file.read_bytes() for file in files} == files


def test_a_job_whose_output_lies_in_another_s_keeps_its_partitions(lake):
    lake.days(0)
    lake.run(output=str(lake.out / "security"))
    lake.run()
    assert len(lake.table(folder=lake.out / "security")) == 5


def test_values_of_any_spelling_get_a_folder_each(lake):
    values = [None, "", "a/b", "x=1", "..", "null", "größe 1"]
    lake.write("all", [(value, n, n) for n, value in enumerate(values)])
    written = lake.run()[0].partitions.written
    assert written == [
        "day=%6Eull",
        "day=..",
        "day=__HIVE_DEFAULT_PARTITION__",
        "day=a%2Fb",
        "day=gr%C3%B6%C3%9Fe%201",
        "day=x%3D1",
    ]
    assert lake.table().sort("id")["day"].to_list() == [None, None, *values[2:]]


def test_a_column_named_like_one_of_the_errors_keeps_its_type_and_place(lake):
    lake.write("all", [("x", 1, 1)], status=pl.lit(datetime.date(2027, 1, 2)))
    lake.vendor.scripts = {1: [acts.REFUSED]}
    lake.run(partition_by="status")
    assert (
        lake.table()[0, 3] == lake.table("errors")["status_input"][0] == datetime.date(2027, 1, 2)
    )


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"partition_by": "id"}, "over 4 partitions"),
        ({"partition_by": "dya"}, "day"),
        ({"partition_by": ["day", "day"]}, "twice"),
        ({"partition_by": "tags"}, "dates, text or numbers"),
        ({"partition_by": "long"}, "too long"),
        ({"partition_by": "label"}, "Rename the field"),
        ({"key": None}, "Add `key`"),
        ({"name": "results"}, "partitioned table"),
    ],
)
def test_what_cannot_be_partitioned_is_refused_unsent(lake, monkeypatch, settings, said):
    monkeypatch.setattr(names, "MAX_PARTITIONS", 4)
    more = {"tags": pl.lit(["a"]), "long": pl.lit("x" * 300), "label": pl.lit("a")}
    lake.write("all", [("a", n, n) for n in range(5)], **more)
    with pytest.raises(JobError, match=said):
        lake.run(**settings)
    assert not lake.vendor.tries


def edit_at_random(dice, files, keys):
    """Insert, edit, delete and move rows. Few texts, so that many rows are equal."""
    name = dice.choice("uvwxyz")
    rows = files.setdefault(name, [])
    kind = dice.choice(["insert", "insert", "edit", "delete", "move", "refile", "drop"])
    day = dice.choice([name, name, "shared", None])
    if kind == "insert" or not rows:
        rows += [(day, next(keys), dice.randrange(12)) for _ in range(dice.randint(1, 4))]
        return {name}
    place = dice.randrange(len(rows))
    old_day, key, number = rows[place]
    if kind == "edit":
        rows[place] = (old_day, key, dice.randrange(12))
    elif kind == "move":
        rows[place] = (day, key, number)
    elif kind == "drop":
        rows.clear()
    else:
        del rows[place]
    if kind == "refile":
        files.setdefault(other := dice.choice("uvwxyz"), []).append((day, key, number))
        return {name, other}
    return {name}


@pytest.mark.parametrize("seed", range(3))
def test_after_any_nights_and_kills_the_results_are_those_of_a_run_from_nothing(
    lake, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(merge, "_MOST_SMALL", 4)
    monkeypatch.setattr(id_index, "_MOST_SMALL_FILES", 3)
    dice, files, keys = random.Random(seed), {}, iter(range(10**6))
    lake.write("first", [("first", -1, 0)])
    most_at_once, paid, kills = Counter(), Counter(), 0
    for _ in range(22):
        for name in {name for _ in range(3) for name in edit_at_random(dice, files, keys)}:
            lake.write(name, files[name])
            if not files[name] and dice.random() < 0.5:
                (lake.folder / f"{name}.parquet").unlink()
        most_at_once |= Counter([0, *(row[2] for rows in files.values() for row in rows)])
        lake.vendor.tries.clear()
        if killed := dice.random() < 0.35:
            with monkeypatch.context() as patch:
                dying_after(dice.randrange(8, 30), patch)
                try:
                    lake.run()
                except Killed:
                    kills += 1
        summary = None if killed and dice.random() < 0.5 else lake.run()[0]
        paid += lake.vendor.tries
        assert paid <= most_at_once, "an answer was paid for twice"
        if summary:
            shutil.rmtree(fresh := tmp_path / "fresh", ignore_errors=True)
            whole, _ = lake.run(output=str(fresh))
            for name, columns in (("results", COMPARED), ("errors", ["day", "id"])):
                assert lake.table(name)[columns].equals(lake.table(name, fresh)[columns])
            counted = {"rows", "ok", "failed", "pending", "input_tokens", "output_tokens"}
            assert summary.model_dump(include=counted) == whole.model_dump(include=counted)
            assert {path.suffix for path in lake.stamps()} == {".parquet"}
    assert kills >= 2
    assert len(Ledger(Location.of(lake.out)).segments()) <= 5, "small segments are merged"


def test_a_retry_in_batches_that_was_left_is_collected_into_its_partition(lake, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    lake.settings |= {"mode": "batch", "model": model_at(lake.vendor)}
    lake.days(0, 1)
    lake.run()
    lake.vendor.scripts = {7: [acts.says({"label": "other", "ref": -7})]}
    job = job_from(lake.settings, lake.folder)
    retry = runner.prepare(job, retry=Retry(job, where="id = 7"))
    lake.vendor.at_call = lambda name, done: name == "create" and done and retry.interrupt()
    assert asyncio.run(retry.execute(print)).outcome == "interrupted"
    assert lake.table().filter(id=7)["ref"].item() == 7
    assert lake.run()[0].partitions.written == ["day=01"]
    assert lake.table().filter(id=7)["ref"].item() == -7
    assert lake.vendor.billed.total() == 11


def test_a_cascade_learns_from_earlier_nights_and_counts_the_whole_table(lake):
    with TopicProvider(1800) as server:
        lake.settings |= {
            "model": server.model(name="large", max_tokens=20),
            "schema": None,
            "fields": {"topic": list(TOPICS), "urgent": "boolean"},
            "cascade": {"text": "text", "embeddings": server.model(name="embedder")},
        }
        lake.days(0, 1, rows=600)
        lake.run()
        lake.days(2, rows=600)
        summary, _ = lake.run()
        whole, _ = lake.run(partition_by=[])
    cheap = lake.table()["_model"].str.starts_with("cascade/")
    assert summary.partitions.written == ["day=02"]
    assert summary.cascade == whole.cascade
    assert summary.input_tokens == whole.input_tokens
    assert summary.cascade.calls_saved == cheap.sum() == 1800 - server.asked["large"].total()
    assert cheap[1200:].sum() > 200


def test_a_trial_of_packs_is_made_once_for_all_nights(lake):
    lake.settings["pack"] = "auto"
    lake.days(0, rows=600)
    first, _ = lake.run()
    lake.days(1, rows=600)
    second, _ = lake.run()
    assert (second.ok, second.packing) == (1200, first.packing)
    assert lake.table()["ref"].to_list() == list(range(1200))
    assert max(lake.vendor.billed[row] for row in range(600, 1200)) == 1
