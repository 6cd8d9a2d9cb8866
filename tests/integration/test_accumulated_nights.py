"""`accumulate` over many nights: what a night reads and writes, and that no row is ever lost."""

import random
import shutil
from collections import Counter
from contextlib import suppress
from itertools import count

import polars as pl
import pyarrow as pa
import pytest

import rowcall
from rowcall import runner
from rowcall.engine.accumulate import Accumulated
from rowcall.engine.accumulate.listing import StoredListing
from rowcall.errors import JobError
from rowcall.inputs.files.listing import FileListing
from rowcall.inputs.tables.stored import ROW_SERIAL, write_tables
from rowcall.storage import MAIN, Ledger, Location, id_index
from rowcall.storage.records import hash_key
from testbed.settings import job_from
from tests.support.lake import Killed, Lake, dying_after


class Window(Lake):
    """A lake whose files come and go, under a job that keeps their rows."""

    def __init__(self, folder, vendor):
        super().__init__(folder, vendor)
        self.settings["accumulate"] = True
        self.store = self.out / ".rowcall/accumulated"

    def only(self, name, rows, **more):
        shutil.rmtree(self.folder, ignore_errors=True)
        self.write(name, rows, **more)

    def rows(self, variant=""):
        """The results, as each key's day and the number in its answer."""
        table = self.table(folder=self.out / variant)
        assert table["id"].is_unique().all()
        return {key: (day, ref) for key, day, ref in table.select("id", "day", "ref").rows()}

    def stored(self):
        return {file: file.stat().st_mtime_ns for file in self.store.rglob("*") if file.is_file()}

    def erase(self, *keys):
        ledger = Ledger(Location.of(self.out))
        for name in Accumulated.names(ledger):
            Accumulated(ledger, name, "id", ["id"]).erase(set(map(str, keys)))

    def indexed(self, *keys):
        """Those of the keys whose hashes are anywhere in the index."""
        index = id_index.IdIndex(Location.of(self.store / "_main.rows/index"))
        hashes = {key: pa.array([hash_key(str(key)), 0]).to_numpy().view("S16") for key in keys}
        return [key for key, hashed in hashes.items() if len(index.like(hashed).heads)]


@pytest.fixture
def window(tmp_path, vendor):
    return Window(tmp_path, vendor)


@pytest.fixture
def reads(monkeypatch):
    """The names of the input's files, and of the accumulated ones, that are read from now on."""
    seen = set()

    def noting(load):
        return lambda listing, names: seen.update(names) or load(listing, names)

    for kind in (FileListing, StoredListing):
        monkeypatch.setattr(kind, "load", noting(kind.load))
    return seen


@pytest.mark.parametrize("input_holds", ["tonight", "a window", "a new path"])
def test_a_night_reads_and_writes_only_its_own_rows(window, reads, input_holds):
    for day in range(4):
        history, results = window.stored(), window.stamps()
        reads.clear()
        window.days(day)
        if input_holds == "a new path":
            window.settings["input"] = str(window.folder / f"{day}.parquet")
        gone = day - (1 if input_holds == "tonight" else 3)
        (window.folder / f"{gone}.parquet").unlink(missing_ok=True)
        summary, requests = window.run()
    assert (requests, summary.ok, summary.partitions.written) == (5, 20, ["day=03"])
    assert {name for name in reads if name.endswith(".parquet")} == {"3.parquet"}
    assert reads.isdisjoint(file.name for file in history)
    rewritten = dict(history.items() - window.stored().items())
    assert [file.name for file in rewritten] == ["manifest.json"]
    assert results.items() < window.stamps().items()


@pytest.mark.parametrize("variant", [{}, {"name": "v"}])
@pytest.mark.parametrize("by", ["day", []])
def test_an_idle_run_reads_no_row_and_rewrites_nothing(window, reads, by, variant):
    window.settings["partition_by"] = by
    window.days(0, 1)
    window.run()
    window.days(2)
    window.run(**variant)
    before = window.stored(), window.stamps()
    reads.clear()
    (window.folder / "1.parquet").unlink()
    summary, requests = window.run(**variant)
    assert (reads, requests, summary.ok) == (set(), 0, 15)
    assert (window.stored(), window.stamps()) == before


@pytest.mark.parametrize("by", ["day", []])
def test_a_file_written_again_with_the_same_rows_is_not_stored_again(window, reads, by):
    for _ in range(2):
        files = {file for file in window.stored() if file.suffix == ".arrows"}
        reads.clear()
        window.days(0)
        window.run(partition_by=by)
    assert reads == {"0.parquet"}
    assert files == {file for file in window.stored() if file.suffix == ".arrows"}


def test_a_row_that_moves_leaves_its_old_partition_even_if_the_index_is_lost(window):
    window.only("first", [("a", 1, 1), ("b", 2, 2), ("b", 3, 3), ("c", 4, 4)])
    window.run()
    window.only("second", [("d", 1, 1), ("d", 2, 20)])
    summary, requests = window.run()
    assert (requests, summary.partitions.written) == (1, ["day=b", "day=d"])
    assert summary.partitions.removed == ["day=a"]
    shutil.rmtree(window.store / "_main.rows/index")
    window.only("third", [("d", 4, 4)])
    window.run()
    assert window.rows() == {3: ("b", 3), 1: ("d", 1), 2: ("d", 20), 4: ("d", 4)}
    assert window.indexed(1, 2, 3, 4, 5) == [1, 2, 3, 4]


def test_keys_with_the_same_hash_do_not_replace_each_other(window, monkeypatch):
    monkeypatch.setattr("rowcall.engine.accumulate.store.hash_key", lambda key: 7)
    for day in "ab":
        window.only(day, [(day, ord(day), 1)])
        window.run()
    assert window.rows() == {97: ("a", 1), 98: ("b", 1)}


@pytest.mark.parametrize("by", ["day", []])
@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ([("new", 7, 0)], "Several rows have the id '7'"),
        ([("new", 50, 0), ("other", 50, 0)], "Several rows have the id '50'"),
        ([("new", 50, 0), ("new", None, 0)], "Row 1 of late.parquet has no 'id'"),
    ],
)
def test_bad_keys_are_refused_also_against_a_file_that_is_not_read(window, by, rows, said):
    window.settings["partition_by"] = by
    window.days(0, 1)
    window.run()
    before = window.stored()
    window.write("late", rows)
    with pytest.raises(JobError, match=said):
        window.run()
    assert window.stored() == before


def test_plan_counts_tonight_s_rows_and_stores_none(window):
    window.days(0)
    window.run()
    before = window.stored()
    window.only("next", [("00", 4, 40), ("01", 5, 5)])
    estimate = rowcall.plan(window.settings)
    assert (estimate.rows, estimate.due["new"]) == (6, 2)
    assert window.stored() == before


def test_a_further_column_is_taken_from_all_of_the_current_input(window):
    window.settings["keep"] = ["id"]
    for day in range(3):
        window.write(day, [(str(day), day, day)], channel=pl.lit("mail"))
        window.run()
    (window.folder / "0.parquet").unlink()
    assert window.run(keep=["channel"])[1] == 0
    assert window.table()["channel"].to_list() == [None, "mail", "mail"]


def test_rows_that_were_stored_without_the_partition_s_column_have_no_value_there(window):
    window.only("first", [("a", 1, 1), ("a", 2, 2)])
    window.run(partition_by=[], keep=["id"])
    window.only("second", [("b", 3, 3)])
    assert window.run(keep=["id"])[1] == 1
    window.only("third", [("b", 1, 1), (None, 4, 4)])
    assert window.run(keep=["id"])[1] == 1
    assert window.rows() == {1: ("b", 1), 2: (None, 2), 3: ("b", 3), 4: (None, 4)}


def test_without_partitions_rows_return_to_the_order_of_their_nights(window):
    for key, day in enumerate("cab"):
        window.only(day, [(day, key, key)])
        window.run()
    assert list(window.rows()) == [1, 2, 0]
    window.run(partition_by=[])
    assert list(window.rows()) == [0, 1, 2]


def test_another_key_replaces_rows_by_that_column(window):
    window.only("first", [("a", 1, 1), ("b", 2, 2)])
    window.run()
    window.only("second", [("c", 3, 3)])
    window.run(key="text")
    window.only("third", [("c", 4, 1)])
    window.run(key="text")
    assert window.rows() == {2: ("b", 2), 3: ("c", 3), 4: ("c", 1)}


def test_a_variant_and_a_sample_follow_the_main_job_s_partitions(window):
    window.only("first", [("a", 1, 1), ("b", 2, 2)])
    window.run()
    window.only("second", [("c", 3, 3)])
    window.run(name="v")
    window.only("third", [("d", 1, 10)])
    window.run()
    window.only("second", [("c", 3, 3)])
    summary, _ = window.run(name="v")
    assert "day=b" not in summary.partitions.written
    assert window.rows("v") == {1: ("d", 10), 2: ("b", 2), 3: ("c", 3)}
    assert window.rows() == {1: ("d", 10), 2: ("b", 2)}
    window.run(sample=9)
    assert window.rows("sample") == window.rows("v")


def test_rows_that_were_kept_in_one_file_of_streams_are_moved_into_partitions(window):
    window.store.mkdir(parents=True)
    old = {"day": ["a", "b"], "id": [1, 2], "text": ["#1#", "#2#"], ROW_SERIAL: [2, 4]}
    with (window.store / f"{MAIN}.arrows").open("wb") as file:
        write_tables(file, [pa.table(old)], "zstd")
    window.only("new", [("c", 2, 20)])
    window.run()
    assert window.rows() == {1: ("a", 1), 2: ("c", 20)}
    assert [path.name for path in window.store.iterdir()] == [f"{MAIN}.rows"]


def test_a_run_builds_on_the_rows_that_another_stored_after_it_was_checked(window):
    window.only("first", [("a", 1, 1)])
    window.run()
    waiting = runner.prepare(job_from(window.settings, window.folder))
    window.only("second", [("a", 1, 10), ("b", 2, 2)])
    window.run()
    waiting.input.catch_up()
    waiting.input.accumulate()
    waiting.input.store()
    window.only("third", [])
    window.run()
    assert window.rows() == {1: ("a", 10), 2: ("b", 2)}


@pytest.mark.parametrize(
    ("pattern", "spoil", "said"),
    [
        ("manifest.json", lambda file: file.write_text("{"), "is damaged"),
        ("*.arrows", lambda file: file.unlink(), "is gone"),
    ],
)
def test_a_damaged_store_is_never_taken_for_an_empty_one(window, pattern, spoil, said):
    window.only("first", [("a", 1, 1)])
    window.run()
    spoil(next(window.store.glob(f"*/{pattern}")))
    before = window.stored()
    window.only("second", [("a", 2, 2)])
    with pytest.raises(JobError, match=said):
        window.run()
    assert window.stored() == before


def stored_text(window):
    """All that the files of rows hold, with any categories that no row uses."""
    text = ""
    for path in window.store.rglob("*.arrows"):
        with pa.OSFile(str(path)) as file:
            while file.tell() < file.size():
                text += "".join(map(str, pa.ipc.open_stream(file).read_all().columns))
    return text


@pytest.mark.parametrize("writes", [0, 1, 2, 3, 4, 99])
def test_erased_rows_leave_no_trace_also_after_a_kill(window, monkeypatch, writes):
    rows = [("a", 1, 1), ("a", 2, 2), ("b", 3, 3), ("private", 4, 4)]
    window.only("first", rows, text=pl.col("text").cast(pl.Categorical))
    window.run()
    assert window.indexed(1, 2, 3, 4) == [1, 2, 3, 4]
    with monkeypatch.context() as patch, suppress(Killed):
        dying_after(writes, patch)
        window.erase(1, 4)
    window.erase(1, 4)
    assert window.indexed(1, 2, 3, 4) == [2, 3]
    assert [n for n in range(5) if f"#{n}#" in stored_text(window)] == [2, 3]
    assert "private" not in (window.store / "_main.rows/manifest.json").read_text()
    window.only("second", [])
    window.run()
    assert window.rows() == {2: ("a", 2), 3: ("b", 3)}


def test_an_erased_row_that_is_still_in_the_input_comes_back(window):
    window.days(0)
    window.run()
    window.erase(*range(5))
    assert "Ticket" not in stored_text(window)
    window.run()
    assert list(window.rows()) == list(range(5))


def change_at_random(dice, window, files, known, new_keys):
    """Write or remove one file of the input. Its rows are new, edited, moved or as they were."""
    name = dice.choice("wxyz")
    files.pop(name, None)
    if files and dice.random() < 0.25:
        (window.folder / f"{name}.parquet").unlink(missing_ok=True)
        return
    free = sorted(known.keys() - {key for rows in files.values() for key in rows})
    rows = files[name] = {}
    for key in dice.sample(free, min(len(free), dice.randrange(4))):
        day, number = known[key]
        rows[key] = dice.choice([day, *"abc"]), dice.choice([number, dice.randrange(9)])
    for _ in range(dice.randrange(3)):
        rows[next(new_keys)] = dice.choice([*"abcdefgh", None]), dice.randrange(9)
    window.write(name, [(day, key, number) for key, (day, number) in rows.items()])


@pytest.mark.parametrize("seed", range(3))
def test_after_any_nights_and_kills_the_results_are_those_of_a_dict(window, monkeypatch, seed):
    monkeypatch.setattr(id_index, "_MOST_SMALL_FILES", 3)
    dice, new_keys, files, model = random.Random(seed), count(), {}, {}
    most_at_once, kills, switches = Counter(), 0, 0
    for _ in range(25):
        for _ in range(dice.randrange(3) if files else 1):
            change_at_random(dice, window, files, model, new_keys)
        tonight = {key: row for rows in files.values() for key, row in rows.items()}
        if dice.random() < 0.2:
            window.settings["partition_by"] = dice.choice([[], "day", "text", ["text", "day"]])
            switches += 1
        outcomes, killed = [model | tonight], False
        if dice.random() < 0.4:
            with monkeypatch.context() as patch:
                dying_after(dice.randrange(3, 25), patch)
                try:
                    window.run()
                except Killed:
                    kills, killed = kills + 1, True
        if killed and dice.random() < 0.5:  # the night is then kept whole, or not at all
            window.only("w", [])
            files = {"w": {}}
            outcomes.append(model)
        window.run()
        model = window.rows()
        assert model in outcomes
        most_at_once |= Counter(number for _, number in model.values())
        assert window.vendor.tries <= most_at_once, "an answer was paid for twice"
    assert min(kills, switches) >= 2
