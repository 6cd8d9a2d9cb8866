"""`run`, `retry` and `map`, from Python."""

import asyncio
import gc
import os
import pickle
import signal
import sys
import tempfile
import warnings
from typing import Literal

import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
from pydantic import BaseModel, field_validator

import rowcall
from testbed.fake import KEY, Act, answer
from testbed.job import KEY_VARIABLE, SCHEMA, model_at, tickets

ONE_BY_ONE = {"limits": {"concurrency": 1}}


class Label(BaseModel):
    label: Literal["billing", "bug", "sales", "other"]
    ref: int


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def agent(provider):
    return rowcall.Agent(model_at(provider), schema=SCHEMA)


def texts(count):
    return tickets(count)["text"].to_list()


def test_a_list_gives_aligned_answers_errors_by_index_and_times(provider, agent):
    provider.script({1: Act(text="Sorry"), 2: Act(delay_seconds=0.05)})
    with pytest.warns(rowcall.FailedRows, match="2 of 5 rows failed"):
        results = rowcall.map([*texts(4), None], agent, progress=False)
    assert results.answers == [answer(0), None, answer(2), answer(3), None]
    assert results.errors.select("_index", "kind").rows() == [(1, "invalid"), (4, "input")]
    assert results.summary.seconds >= results.elapsed[2] > 0
    assert results.probabilities is None


@pytest.mark.parametrize(
    ("convert", "kind"),
    [
        (lambda table: table, pl.DataFrame),
        (pl.DataFrame.to_dicts, pl.DataFrame),
        (pl.DataFrame.to_arrow, pa.Table),
        (lambda table: table.to_arrow()["text"], pa.Table),
        (lambda table: table["text"], pl.DataFrame),
        (lambda table: table.to_pandas()["text"], pd.DataFrame),
    ],
)
def test_a_table_comes_back_in_its_own_library(agent, convert, kind):
    table = rowcall.map(convert(tickets(3)), agent, prompt="Label {{ text }}").table
    assert isinstance(table, kind)
    assert pa.table(table)["ref"].to_pylist() == [0, 1, 2]


def test_pandas_rows_keep_their_index_and_pydantic_answers_their_type(provider):
    rows = pd.DataFrame({"a text": texts(2)}, index=["x", "y"])
    results = rowcall.map(rows, model_at(provider), schema=Label)
    assert results.table["ref"].to_dict() == {"x": 0, "y": 1}
    assert results.answers == [Label(**answer(0)), Label(**answer(1))]


def test_a_pydantic_models_own_checks_are_sent_back_as_feedback(provider):
    class Even(Label):
        @field_validator("ref")
        @classmethod
        def even(cls, ref):
            assert ref % 2 == 0, "It must be even"
            return ref

    results = rowcall.map(texts(2), model_at(provider), schema=Even, on_invalid="collect")
    assert results.answers == [Even(**answer(0)), None]
    assert "must be even" in provider.requests(1)[-1].body["messages"][-1]["content"]


def test_validators_get_their_row_and_a_broken_one_fails_that_row_alone(agent):
    def check(answer, row):
        return 1 / (row["id"] - 1) and answer["ref"] == row["id"]

    settings = {"validators": [check], "validator_columns": ["id"], "on_error": "collect"}
    results = rowcall.map(tickets(3), agent, prompt="{{ text }}", **settings)
    assert results.errors.select("_index", "kind", "attempts").rows() == [(1, "crash", 1)]
    assert results.table["_response"].null_count() == 0


def test_no_rows_give_no_answers(agent):
    assert rowcall.map([], agent).answers == []


def test_an_abort_hands_back_what_was_paid_for(provider, agent):
    provider.script({3: Act(stop="refused")})
    with pytest.raises(rowcall.Unfinished, match="refusal") as raised:
        rowcall.map(texts(50), agent, on_error="abort", **ONE_BY_ONE)
    results = raised.value.results
    assert results.answers[:4] == [answer(0), answer(1), answer(2), None]
    assert results.summary.ok + 1 == provider.stats.billed < 10


def test_an_abort_is_raised_also_for_the_last_row_and_validation_can_be_skipped(provider, agent):
    provider.script({1: Act(text="Sorry")})
    with pytest.raises(rowcall.Unfinished):
        rowcall.map(texts(2), agent, on_invalid="abort", **ONE_BY_ONE)
    with warnings.catch_warnings(action="error", category=rowcall.FailedRows):
        assert rowcall.map(texts(2), agent, on_invalid="skip").answers[1] == "Sorry"


def test_with_an_output_folder_answers_are_paid_for_once(provider, agent, tmp_path):
    provider.script({1: Act(needs_tokens=500)})
    settings = {"output": tmp_path / "out", "on_error": "collect", "max_tokens": 100}
    first = rowcall.map(texts(3), agent, **settings)
    rowcall.map(texts(4), agent, **settings)
    last = rowcall.map(texts(4), agent, retry=True, **settings | {"max_tokens": 900})
    assert provider.tries == {0: 1, 1: 2, 2: 1, 3: 1}
    assert last.answers == [answer(row) for row in range(4)]
    assert first.errors["kind"].to_list() == ["truncated"], "a later run changed earlier results"


def test_mapping_neither_reads_nor_changes_the_agents_memory(provider):
    agent = rowcall.Agent(model_at(provider), memory=True)
    agent.ask("Remember #9#")
    before = agent.messages
    rowcall.map(texts(2), agent, temperature=0.5)
    assert (agent.messages, "temperature" in agent.settings["model"]) == (before, False)
    assert [len(provider.requests(row)[0].body["messages"]) for row in (0, 1)] == [1, 1]


def test_the_blocking_call_works_twice_in_a_running_loop_and_leaves_the_process_alone(agent):
    async def notebook():
        gc.unfreeze()  # or the count would fall whenever a frozen object is freed
        before = gc.get_threshold(), gc.get_freeze_count(), signal.getsignal(signal.SIGINT)
        found = [rowcall.map(texts(2), agent).answers for _ in range(2)]
        assert before == (gc.get_threshold(), gc.get_freeze_count(), signal.getsignal(2))
        gc.freeze()  # again, for the other tests' speed
        return [*found, (await rowcall.amap(texts(2), agent)).answers]

    assert asyncio.run(notebook()) == [[answer(0), answer(1)]] * 3


def test_progress_events_end_with_the_whole_count(agent):
    events = []
    rowcall.map(texts(5), agent, progress=events.append)
    assert (events[0].settled, events[-1].settled, events[-1].rows) == (0, 5, 5)


def test_ctrl_c_drains_and_hands_back_the_answers(provider, agent):
    provider.set(latency_seconds=0.05)
    presses = [signal.SIGINT]

    def press(progress):
        if progress.settled and presses:
            os.kill(os.getpid(), presses.pop())

    with pytest.raises(KeyboardInterrupt) as raised:
        rowcall.map(texts(2000), agent, progress=press, limits={"concurrency": 4})
    summary = raised.value.results.summary
    assert (summary.ok, summary.pending > 0) == (provider.stats.billed, True)


def test_a_cancelled_task_drains_and_hands_back_the_answers(provider, agent):
    provider.set(latency_seconds=0.05)

    async def cancelled():
        moving = asyncio.Event()
        watch = {"progress": lambda now: now.settled and moving.set(), **ONE_BY_ONE}
        task = asyncio.create_task(rowcall.amap(texts(2000), agent, **watch))
        await moving.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError) as raised:
            await task
        return raised.value.results

    assert 0 < asyncio.run(cancelled()).summary.ok == provider.stats.billed


def test_a_job_file_is_run_and_retried_and_the_same_job_in_code_finds_its_answers(provider, job):
    provider.script({4: Act(needs_tokens=500)})
    job.edit(model={"max_tokens": 100})
    assert rowcall.run(job.file).errors["_index"].to_list() == [4]
    assert rowcall.retry(job.file, kinds=["truncated"], max_tokens=900).summary.ok == 20
    in_code = job.settings | {"input": job.input, "output": job.output.folder}
    assert rowcall.run(in_code).summary.run.ok == 0
    job.verify()


def test_code_that_a_file_names_runs_only_when_allowed(job, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (job.folder / "beside_the_job.py").write_text("def check(answer, row):\n    return None\n")
    job.edit(validators=["beside_the_job:check"])
    with pytest.raises(rowcall.JobError, match="allow_code=True"):
        rowcall.run(job.file)
    assert "beside_the_job" not in sys.modules
    assert rowcall.run(job.file, allow_code=True).summary.ok == 20


@pytest.mark.parametrize(
    ("rows", "settings", "complaint"),
    [
        ("one text", {}, "no rows in order"),
        ([{"a": "x", "b": "y"}], {}, "prompt: Say what to ask"),
        (["a"], {"temprature": 1}, "Did you mean 'temperature'"),
        (["a"], {"temperature": -1}, "model.temperature: "),
        (["a"], {"sample": 0}, "sample: Give a number"),
        (["a"], {"sample_size": 1}, "the argument sample=N"),
        (["a"], {"zzz": 1}, "^Unknown setting 'zzz'. Remove it. .{,60}$"),
        (["a"], {"history": [{"role": "user", "text": "{{ text }}"}]}, "history.0.text: "),
        (["a"], {"on_error": "na"}, "on_error: "),
        (["a"], {"prompt": "{{ txt }}"}, "prompt: .*Did you mean 'text'"),
        (["a"], {"validators": [lambda answer: None]}, r"must take \(answer, row\)"),
        (["a"], {"broker": "unused"}, "output: "),
    ],
)
def test_a_mistake_is_named_before_anything_is_sent(provider, rows, settings, complaint):
    with pytest.raises(rowcall.JobError, match=complaint):
        rowcall.map(rows, model_at(provider), **settings)
    assert not provider.tries


def test_saved_responses_get_a_status_and_issues_each():
    saved = pd.Series(['{"n": 1}', '{"n": "1"}', None, "{"])
    verdicts = rowcall.validate(saved, fields={"n": "integer"})
    assert [v.status for v in verdicts] == ["valid", "invalid", "unavailable", "invalid"]
    assert verdicts[1].issues[0][:2] == ("$.n", "type")
    assert rowcall.validate(['{"label": "bug", "ref": 1}'], Label)[0].status == "valid"


def test_a_sample_asks_only_its_rows_and_the_whole_map_keeps_their_answers(
    provider, agent, tmp_path
):
    rows = pd.Series(texts(30), index=[f"t{row}" for row in range(30)])
    sampled = rowcall.map(rows, agent, sample=4, output=tmp_path / "out")
    assert sampled.table["ref"].to_dict() == {f"t{row}": row for row in provider.tries}
    assert len(sampled.answers) == len(provider.tries) == 4
    rowcall.map(rows, agent, output=tmp_path / "out")
    assert provider.tries == dict.fromkeys(range(30), 1)


@pytest.mark.parametrize("policy", ["on_error", "on_invalid"])
@pytest.mark.filterwarnings("ignore::rowcall.FailedRows")
def test_under_collect_failed_rows_never_stop_the_map(provider, agent, policy):
    provider.set(everyone=Act(text="Sorry"))
    settings = {policy: "collect", "reasks": 0, "limits": {"concurrency": 8}}
    assert rowcall.map(texts(300), agent, **settings).summary.failed == 300
    with pytest.raises(rowcall.Unfinished, match=r"limits\.failures"):
        rowcall.map(texts(300), agent, **settings | {"limits": {"concurrency": 8, "failures": 0.5}})


def test_the_warning_about_failed_rows_holds_no_answer(provider, agent):
    provider.script({0: Act(text='{"label": "private", "ref": 0}')})
    with pytest.warns(rowcall.FailedRows) as caught:
        results = rowcall.map(texts(1), agent)
    assert "private" in results.errors["message"][0]
    assert "private" not in str(caught[0].message)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder in which a map makes its temporary one."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.mark.parametrize("error", [OSError(28, "No space"), ZeroDivisionError(), BaseException()])
def test_a_map_that_breaks_keeps_its_answers_in_a_folder_that_it_names(
    provider, agent, scratch, monkeypatch, error
):
    def broken(*arguments):
        raise error

    with monkeypatch.context() as patch:
        patch.setattr("rowcall.api.jobs.execution.Results", broken)
        with pytest.raises(rowcall.Paused, match="kept in") as raised:
            rowcall.map(texts(5), agent)
    [kept] = scratch.glob("*/out")
    assert f" {kept}. " in str(raised.value)
    assert rowcall.map(texts(5), agent, output=kept).answers == [answer(row) for row in range(5)]
    assert provider.stats.billed == 5


def test_a_map_leaves_no_folder_when_it_has_nothing_to_keep(provider, agent, scratch):
    provider.script({1: Act(stop="refused")})
    rowcall.map(texts(1), agent)
    with pytest.raises(rowcall.JobError):
        rowcall.map(texts(1), agent, prompt="{{ absent }}")
    with pytest.raises(rowcall.Unfinished):
        rowcall.map(texts(2), agent, on_error="abort")
    assert list(scratch.iterdir()) == []


def test_small_results_hold_no_files(agent, scratch):
    results = rowcall.map(texts(2), agent, output=scratch / "out")
    assert [file for file in psutil.Process().open_files() if str(scratch) in file.path] == []
    assert results.answers == [answer(0), answer(1)]


@pytest.mark.parametrize("most_bytes", [0, 1 << 20], ids=["large", "small"])
def test_results_and_their_errors_can_go_to_another_process(provider, monkeypatch, most_bytes):
    monkeypatch.setattr("rowcall.api.jobs.held._MOST_BYTES_IN_MEMORY", most_bytes)
    provider.script({1: Act(stop="refused")})
    with pytest.raises(rowcall.Unfinished) as raised:
        rowcall.map(texts(2), model_at(provider), schema=SCHEMA, on_error="abort", **ONE_BY_ONE)
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.results.answers) == (str(raised.value), [answer(0), None])
