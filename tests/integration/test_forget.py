"""After `forget`, no file holds the row or an answer to it, and no other row is asked again."""

import json
import shutil

import polars as pl
import pytest
from PIL import Image

import rowcall
from rowcall.backends.batch.store import BatchStore, SubmittedBatch
from rowcall.engine.attachments.digests import digest_of
from rowcall.errors import JobError
from rowcall.storage import Ledger, Location
from rowcall.storage.records import hash_key
from testbed import acts
from testbed.fake import KEY, Act
from testbed.job import KEY_VARIABLE
from tests.support.commands import command, printed
from tests.support.customers import EARLIER, LATEST, CustomerJob, customers, word
from tests.support.traces import holding, linked_to

pytestmark = pytest.mark.filterwarnings("ignore::rowcall.FailedRows")
OTHERS = [n for n in range(12) if n != 7]
LAYOUTS = pytest.mark.parametrize("by", [None, "day"])


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)


@pytest.fixture
def shop(tmp_path, vendor):
    return CustomerJob(tmp_path / "shop", vendor)


def unlink(shop):
    """Make the ledger as a release wrote it whose records named no key."""
    for segment in (shop.out / ".rowcall/ledger").iterdir():
        pl.read_parquet(segment).drop("key_hash").write_parquet(segment)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"accumulate": True},
        {"partition_by": "day"},
        {"partition_by": "day", "accumulate": True},
        {"pack": 4, "transcript": True},
        {"dedupe": True, "transcript": True},
        {"keep": ["day"]},
        {"on_change": "keep"},
    ],
    ids=str,
)
def test_a_row_that_was_edited_and_has_left_goes_from_every_variant(shop, settings):
    shop.edit(prompt=EARLIER, **settings)
    shop.run()
    shop.edit(prompt=LATEST)
    shop.load(range(12), {7: 107})
    for options in ({}, {"sample": 12}, {"name": "v2", "system": "Be brief."}):
        shop.run(**options)
    command("status", shop.file, "--snapshot")
    command("report", shop.file)
    shop.load(OTHERS)
    shop.run()
    others = {each: shop.table(folder=each) for each in ("", "v2", "sample", "partial")}
    assert len(shop.traces(7, 107)) > 5

    receipt = shop.forget(7)

    assert shop.traces(7, 107) == []
    assert (receipt.keys, receipt.not_found, receipt.in_input, receipt.unlinked) == (1, 0, 0, 0)
    assert (receipt.answers, receipt.shared) == (3, 0)
    for folder, before in others.items():
        assert shop.table(folder=folder).equals(
            before.filter(~pl.col("answer").str.contains("107X"))
        )
        assert json.loads((shop.out / folder / "summary.json").read_text())["ok"] == 11
    assert shop.run() == shop.run(prompt=EARLIER) == shop.run(name="v2", system="Be brief.") == 0
    assert len(shop.table()) == 11
    assert shop.traces(7, 107) == []


def test_a_row_that_is_still_in_the_input_is_asked_again_and_the_receipt_says_so(shop):
    shop.run()
    said = command("forget", shop.file, "--key", 7, 8, "--key", 99, "--yes").stdout
    assert "Forgot 2 rows, and erased 2 answers.\nFound no trace of 1 key" in said
    assert "2 rows still in the input, which would be asked again" in said
    assert shop.traces(7) == shop.traces(8) == []
    assert command("status", shop.file)
    assert shop.run() == 2


def test_nothing_is_erased_without_consent(shop):
    shop.run()
    before = shop.traces(7)
    assert "Add --yes" in command("forget", shop.file, "--key", 7, exits=2).stderr
    assert shop.traces(7) == before


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ((), "either --key or --where"),
        (("7",), "either --key or --where"),
        (("--key", 7, "--where", "id = 7"), "either --key or --where"),
        (("--where", "nobody = 7"), "no column 'nobody'"),
        (("--where", "id = = 7"), "Write a SQL condition"),
        (("--where", "text > 7"), "Write a SQL condition"),
    ],
)
def test_a_wrong_command_is_explained(shop, words, said):
    shop.run()
    assert said in command("forget", shop.file, *words, "--yes", exits=2).stderr
    assert len(shop.table()) == 12


def test_a_job_that_never_ran_or_has_no_key_is_refused(shop):
    with pytest.raises(JobError, match="nothing to forget"):
        shop.forget(7)
    assert not shop.out.exists()
    shop.edit(key=None)
    shop.run()
    with pytest.raises(JobError, match="no `key`"):
        shop.forget(7)
    shop.edit(key="id")
    assert shop.forget(7).answers == 1
    assert shop.traces(7) == []


@LAYOUTS
def test_it_needs_neither_the_input_nor_the_job_file(shop, by):
    shop.edit(partition_by=by, dedupe=True)
    shop.load(range(12), {5: 4})
    shop.run()
    shop.input.unlink()
    receipt = printed("forget", shop.out, "--key", 7, 4, "--yes")
    assert (receipt["answers"], receipt["shared"], receipt["input_unread"]) == (1, 1, True)
    assert shop.traces(7) == linked_to(shop.out, 4) == []
    shop.load([n for n in OTHERS if n != 4], {5: 4})
    assert shop.run() == 0


def test_a_condition_on_the_input_finds_rows_that_only_a_variant_still_has(shop):
    shop.run(name="v2")
    shop.load(OTHERS)
    shop.run()
    assert shop.forget(where="answer LIKE '%X007X%'").keys == 0
    assert shop.forget(where="day = 1 AND id > 5").keys == 2
    assert shop.traces(7) == shop.traces(10) == []
    assert "No row meets" in str(shop.forget(where="id = 7"))
    assert shop.forget(where="answer LIKE '%X003X%'", name="v2").keys == 1
    assert shop.traces(3) == []


def test_a_condition_finds_its_rows_in_results_that_lack_the_key(shop):
    shop.edit(keep=[])
    shop.run()
    shop.input.unlink()
    assert shop.forget(where="_index = 7").answers == 1
    assert shop.forget(where="_index = 7").keys == 0
    assert shop.forget(8).answers == 1
    assert shop.table()["_index"].to_list() == [0, 1, 2, 3, 4, 5, 6, 9, 10, 11]
    assert shop.traces(7) == shop.traces(8) == []


def test_results_with_no_key_at_all_are_named_in_the_receipt(shop):
    shop.run(name="bare", key=None, keep=[])
    shop.run()
    assert shop.forget(7).unsearched == [str(shop.out / "bare")]
    assert shop.traces(7) == ["bare/results.parquet"]


@LAYOUTS
@pytest.mark.parametrize("ran_between", [False, True])
@pytest.mark.parametrize("leaving", [1, 4, 7])
def test_equal_rows_keep_their_answers_when_one_of_them_goes(shop, by, leaving, ran_between):
    equal = {4: 1, 7: 1, 8: 1}
    shop.edit(partition_by=by, prompt=EARLIER)
    shop.load(range(12), equal)
    shop.run()
    shop.edit(prompt=LATEST)
    shop.run()
    answers = shop.answers()
    erased = answers.pop(leaving)
    shop.load(answers, equal)
    if ran_between:
        shop.run()
    assert shop.forget(leaving).shared == 0
    assert shop.run() == 0
    assert sorted(shop.answers().values()) == sorted(answers.values())
    assert holding(shop.out, erased) == linked_to(shop.out, leaving) == []
    assert shop.run(prompt=EARLIER) == 0


@LAYOUTS
@pytest.mark.parametrize("ran_between", [False, True])
@pytest.mark.parametrize("leaving", [1, 5, 9])
def test_equal_rows_that_are_kept_under_different_settings_are_not_asked_again(
    shop, by, leaving, ran_between
):
    equal = {5: 1, 9: 1}
    shop.edit(partition_by=by, on_change="keep")
    for rows in (3, 6, 10):
        shop.load(range(rows), equal)
        shop.edit(system=f"There are {rows} rows.")
        shop.run()
    answers = shop.answers()
    del answers[leaving]
    shop.load(answers, equal)
    if ran_between:
        assert (shop.run(), shop.answers()) == (0, answers)
    shop.forget(leaving)
    assert linked_to(shop.out, leaving) == []
    command("clean", shop.file, "--unused", "--yes")
    assert (shop.run(), shop.answers().keys()) == (0, answers.keys())


def test_a_kept_row_that_took_the_forgotten_rows_text_is_not_asked_again(shop):
    shop.edit(on_change="keep")
    shop.load(range(4))
    shop.run()
    shop.load([0, 2, 3], {2: 1})
    assert shop.run() == 0
    assert shop.forget(1).shared == 1
    assert shop.run() == 0


def test_no_id_of_a_kept_answer_is_left(shop):
    shop.run(prompt=EARLIER)
    ledger = pl.read_parquet(shop.out / ".rowcall/ledger")
    (row_id,) = ledger.filter(key_hash=hash_key("7"))["id"]
    shop.edit(on_change="keep")
    shop.run()
    shop.load(OTHERS)
    shop.forget(7)
    assert holding(shop.out, row_id) == []


def test_an_answer_that_dedupe_shares_stays_until_its_last_row_goes(shop):
    shop.edit(dedupe=True)
    shop.load(range(12), {8: 7})
    shop.run(prompt=EARLIER)
    shop.run()
    shop.load(OTHERS, {8: 7})
    receipt = shop.forget(7)
    assert (receipt.answers, receipt.shared) == (0, 2)
    assert "2 answers shared with a live row" in str(receipt)
    assert linked_to(shop.out, 7) == []
    assert shop.run(prompt=EARLIER) == shop.run() == 0
    shop.load(range(7))
    shop.run()
    assert shop.forget(8).answers == 2
    assert shop.traces(8, 7) == []


def test_an_answer_that_a_row_took_over_from_another_key_goes_with_it(shop):
    shop.run()
    shop.load([*OTHERS, 107], {107: 7})
    assert shop.run() == 0
    assert shop.forget(107).answers == 1
    assert shop.traces(107, 7) == []


def test_answers_with_no_link_are_found_by_their_text_or_else_counted(shop):
    shop.edit(model=shop.settings["model"] | {"max_tokens": 99})
    shop.load(range(12), {7: 107})
    shop.run()
    shop.load(range(12))
    shop.run(prompt=EARLIER, system="Be brief.")
    shop.run()
    unlink(shop)
    shop.load(OTHERS)  # so only the results have the row's text
    receipt = shop.forget(7)
    assert (receipt.answers, receipt.unlinked) == (2, 23)
    assert "clean JOB --unused" in str(receipt)
    assert shop.traces(7) == []
    assert holding(shop.out, word(107))
    command("clean", shop.file, "--unused", "--yes")
    assert shop.traces(7, 107) == []
    assert shop.run() == 0


def test_the_rounds_of_a_pack_trial_are_erased_with_or_without_links(shop, vendor):
    def reply(call):
        if not call.prompts[-1].startswith("["):
            return acts.says({"about": call.prompts[-1]})
        items = json.loads(call.prompts[-1])
        return acts.says(
            {"answers": [{"tag": e["tag"], "answer": {"about": e["text"]}} for e in items]}
        )

    vendor.script = reply
    shop.edit(pack="auto", fields={"about": "string"})
    shop.load(range(500))
    shop.run()
    records = pl.read_parquet(shop.out / ".rowcall/ledger/*").group_by("key_hash").len()
    in_trial = set(records.filter(pl.col("len") == 6)["key_hash"])
    first, second, *_ = (n for n in range(500) if hash_key(str(n)) in in_trial)
    assert shop.forget(first).answers == 6
    unlink(shop)
    assert shop.forget(second).answers == 6
    assert shop.traces(first) == shop.traces(second) == []


@LAYOUTS
def test_a_failed_row_leaves_the_errors_and_is_no_longer_the_summarys_example(shop, by):
    shop.edit(partition_by=by)
    shop.failing = {3, 9}
    shop.run()
    assert "summary.json" in shop.traces(3)
    shop.forget(3)
    assert shop.traces(3) == []
    assert shop.table("errors")["id"].to_list() == [9]
    summary = shop.output.summary
    assert (summary["rows"], summary["ok"], summary["failed"]) == (11, 10, 1)
    (group,) = summary["failures"].values()
    assert (group["rows"], group["example_key"]) == (1, by and "9")
    assert word(9) in group["example"]


@LAYOUTS
def test_probabilities_lose_only_the_rows_own(shop, vendor, by):
    vendor.script = lambda call: None
    shop.edit(partition_by=by, fields={"field": ["a", "b"]}, samples=2)
    shop.run()
    index = shop.table().filter(id=7)["_index"].item()
    before = shop.table("probabilities")
    shop.forget(7)
    others = before.filter(pl.col("id") != 7 if by else pl.col("_index") != index)
    assert shop.table("probabilities").equals(others)
    assert len(others) < len(before)


def test_a_partition_that_is_named_after_the_row_goes_whole(shop):
    shop.edit(partition_by="text", accumulate=True)
    shop.run()
    shop.forget(7)
    assert shop.traces(7) == []
    assert not list(shop.out.rglob(f"*{word(7)}*"))
    assert shop.forget(where="true").keys == 12  # the input still has them all
    assert shop.table().columns[:3] == ["id", "day", "text"]
    assert holding(shop.out, "wrote") == []
    assert command("status", shop.file)
    shop.load([20])
    assert shop.run() == len(shop.table()) == 1


@LAYOUTS
def test_a_dictionary_column_does_not_keep_the_rows_text(shop, by):
    shop.edit(partition_by=by, accumulate=True)
    customers(range(12)).cast({"text": pl.Categorical}).write_parquet(shop.input)
    shop.run()
    shop.forget(7)
    assert shop.traces(7) == []
    assert shop.table()["text"].dtype == pl.Categorical


def test_a_key_is_matched_however_python_holds_it_and_whatever_it_is_called(shop):
    customers(range(12)).rename({"id": "answer"}).write_parquet(shop.input)
    shop.edit(key="answer")
    shop.failing = {7}
    shop.run()
    for keys in (
        7,
        "10",
        [3.0],
        pl.Series([4]),
        pl.Series([5]).to_arrow(),
        pl.Series([6]).to_numpy(),
    ):
        assert rowcall.forget(shop.file, keys=keys).not_found == 0
    assert shop.table()["answer_input"].to_list() == [0, 1, 2, 8, 9, 11]
    assert shop.traces(7) == []


def test_a_killed_runs_journal_and_steps_are_erased_and_other_rows_go_on(rig, provider, job):
    wrong = Act(json.dumps({"label": word(7), "ref": 7}))
    provider.script({3: [acts.INVALID, acts.HANGS], 7: [wrong, acts.HANGS]})
    job.edit(key="id", transcript=True)
    run, journal = job.start(), job.output.folder / ".rowcall/journal"
    run.until(
        lambda: sum(page.read_text().count("\n") for page in journal.glob("*")) == 20,
        "eighteen answers and two steps",
    )
    run.kill()
    assert holding(job.output.folder, word(7))
    job.load([n for n in range(20) if n != 7])
    job.start("--key", "7", "--yes", verb="forget").exits(0)
    assert holding(job.output.folder, word(7)) == holding(job.output.folder, "#7#") == []
    provider.clear()
    provider.script({})
    job.run()
    job.verify()
    assert provider.tries == {3: 1}


def test_messages_and_half_written_files_go(shop):
    shop.failing = {7}
    shop.edit(pause_on="rejected", limits={"concurrency": 1})
    with pytest.raises(rowcall.Unfinished):
        shop.run()
    quoting = json.dumps({"reason": word(7)})
    for name in ("refused/_main.json", "run-1.json", "run-1.log", "ledger/.a.parquet.partial"):
        (shop.out / ".rowcall" / name).parent.mkdir(exist_ok=True)
        (shop.out / ".rowcall" / name).write_text(quoting)
    (shop.out / ".results.parquet.partial").write_text(quoting)
    tick = {"started_at": "2027-01-01T00:00:00Z", "exit": 4, "message": word(7)}
    (shop.out / "schedule.json").write_text(json.dumps({"last_failure": tick}))
    shop.forget(7)
    assert shop.traces(7) == []
    status = printed("status", shop.file)
    assert (status["state"], status["schedule"]["last_failure"]["exit"]) == ("paused", 4)


def test_the_ids_of_the_row_go_from_the_lists_and_indexes(shop):
    shop.edit(partition_by="day")
    shop.run()
    shop.run(sample=12)
    records = pl.read_parquet(shop.out / ".rowcall/ledger/*")
    (own,) = records.filter(key_hash=hash_key("7"))["id"]
    assert len(holding(shop.out, own)) == 3
    shop.forget(7)
    assert holding(shop.out, own) == holding(shop.out, own[8:12]) == []


def test_it_waits_for_a_run_and_for_batches(rig, provider, job):
    job.edit(key="id")
    run = provider.stall(job, after=5, waiting=1)
    assert "Another run" in command("forget", job.file, "--key", 1, "--yes", exits=2).stderr
    provider.release()
    run.exits(0)
    batch = SubmittedBatch("b", "_main", {}, "", None, 1, 1, None, None, 0)
    BatchStore(Ledger(Location(str(job.output.folder)))).save(batch)
    assert "rowcall cancel" in command("forget", job.file, "--key", 1, "--yes", exits=2).stderr
    job.verify()


def test_a_moved_output_is_erased_where_it_is(shop, tmp_path):
    shop.run()
    shutil.copytree(shop.out, tmp_path / "copy")
    rowcall.forget(tmp_path / "copy", keys=[7])
    assert holding(tmp_path / "copy", word(7)) == []
    assert shop.run() == 0


def test_answers_from_a_batch_are_found_after_the_row_has_left(shop):
    shop.edit(mode="batch")
    shop.run()
    shop.load(OTHERS)
    shop.run()
    assert shop.forget(7).answers == 1
    assert shop.traces(7) == []


def test_a_deleted_attachment_leaves_neither_its_answer_nor_its_digest(shop):
    photos = shop.file.with_name("photos")
    photos.mkdir()
    for number in (6, 7):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(photos / f"{word(number)}.png")
    shop.edit(input="photos", key="path", prompt="What is in {{ name }}?")
    shop.run()
    shop.run()
    photo = photos / f"{word(7)}.png"
    digest = bytes.fromhex(digest_of(photo.read_bytes()))
    assert holding(shop.out, digest)
    photo.unlink()
    assert shop.forget(photo).answers == 1
    assert holding(shop.out, word(7)) == holding(shop.out, digest) == []
    assert shop.run() == 0
