"""What cron, Airflow and Dagster rely on: --json, reason codes, budgets, history and metrics."""

import ast
import json
import os
import pty
import re
import signal
import time
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import rowcall
from rowcall.errors import ReasonCode
from rowcall.schedule.ticks import ScheduledJob
from testbed import acts
from testbed.fake import KEY
from testbed.job import KEY_VARIABLE
from tests.acceptance.test_docs import CHECKOUT, LIBRARY, blocks, cited, section
from tests.support.commands import command, printed

NIGHTLY = CHECKOUT / "docs" / "howto" / "nightly.md"
FAILURES = CHECKOUT / "docs" / "reference" / "failures.md"
NOISY = """
import atexit, os, subprocess
print("on import")
atexit.register(print, "at exit")

def check(answer, row):
    print("from Python")
    os.write(1, b"from C")
    subprocess.run(["echo", "from a child"])
"""


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)


def ending(value):
    return value["outcome"], value["reason_code"], value["retryable"]


def run(job, *flags, exits=0, verb="run"):
    return json.loads(command(verb, job.file, "--json", *flags, exits=exits).stdout)


def history(job):
    return list(map(json.loads, (job.output.folder / "runs.jsonl").read_text().splitlines()))


def metric(job, name, /, **labels):
    text = command("status", job.file, "--prometheus").stdout
    (value,) = (
        sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"rowcall_job_{name}" and labels.items() <= sample.labels.items()
    )
    return value


def test_stdout_holds_the_summary_alone_whatever_the_jobs_code_prints(job):
    (job.folder / "noisy.py").write_text(NOISY)
    job.edit(validators=["noisy:check"])
    done = job.run("--json", "--allow-code")
    assert json.loads(done.stdout) == job.output.summary
    assert ending(job.output.summary) == ("finished", None, False)
    for words in ("on import", "from Python", "from C", "from a child", "at exit"):
        assert words in done.stderr


def test_a_sample_and_a_retry_print_their_summaries(job):
    assert run(job, "--sample", 5) == job.variant("sample").summary
    run(job)
    assert run(job, "--where", "id < 3", verb="retry")["run"]["ok"] == 3
    lines = [(line["command"], line["variant"], line["run_ok"]) for line in history(job)]
    assert lines == [("run", "sample", 5), ("run", None, 15), ("retry", None, 3)]


@pytest.mark.parametrize(
    ("trouble", "reason_code", "retryable"),
    [
        (acts.BAD_KEY, "key", False),
        (acts.NO_CREDIT, "credit", False),
        (acts.NO_SUCH_MODEL, "model", False),
        (acts.OVERLOADED, "outage", True),
    ],
)
def test_a_pause_gives_its_reason_to_the_command_to_status_and_to_python(
    job, provider, trouble, reason_code, retryable
):
    job.load(100)
    job.edit(limits={"outage": 1})
    provider.set(everyone=trouble)
    assert ending(run(job, exits=4)) == ("paused", reason_code, retryable)
    status = printed("status", job.file)
    assert (status["reason_code"], status["retryable"]) == (reason_code, retryable)
    assert metric(job, "stopped", reason=reason_code, retryable=str(retryable).lower()) == 1
    with pytest.raises(rowcall.Unfinished) as raised:
        rowcall.run(job.file, progress=False)
    assert (raised.value.reason_code, raised.value.retryable) == (reason_code, retryable)


@pytest.mark.parametrize(
    ("flags", "reason_code"),
    [
        (["--nope"], "usage"),
        (["--sample", "0"], "usage"),
        (["--set", "tolerate=7"], "bad_job"),
        (["--set", "input=absent.csv"], "bad_input"),
        (["--set", "model.api_key_env=ABSENT_KEY"], "key"),
    ],
)
def test_a_refusal_is_json_too(job, flags, reason_code):
    refusal = run(job, *flags, exits=2)
    assert ending(refusal) == ("refused", reason_code, False)
    assert refusal["reason"]


def test_failed_rows_are_retryable_only_if_a_run_would_send_them_again(job, provider):
    provider.set(scripts={3: [acts.SERVER_ERROR]})
    assert ending(run(job, exits=3)) == ("failed", "failed_rows", True)
    provider.set(scripts={3: [acts.TOO_LONG]})
    assert ending(run(job, exits=3)) == ("failed", "failed_rows", False)


def test_consent_is_never_asked_for_even_at_a_terminal(job):
    run(job)
    job.load(job.rows.clear())
    keyboard, terminal = pty.openpty()
    refused = job.start("--json", stdin=terminal).exits(2)
    os.close(keyboard)
    os.close(terminal)
    assert ending(json.loads(refused.stdout)) == ("refused", "consent", False)
    assert printed("status", job.file)["reason_code"] == "consent"
    assert ending(history(job)[-1]) == ("refused", "consent", False)


def test_a_held_output_and_an_interrupted_run_are_retryable(job, provider):
    first = provider.stall(job, "--json", after=5)
    assert ending(run(job, exits=2)) == ("refused", "held", True)
    first.signal(signal.SIGTERM)
    first.until_it_says("stopping")
    first.signal(signal.SIGTERM)
    assert ending(json.loads(first.exits(143).stdout)) == ("interrupted", "interrupted", True)


def test_a_detached_run_prints_how_it_ended_or_else_where_it_will(job, provider):
    provider.set(everyone=acts.BAD_KEY)
    assert json.loads(job.run("--json", "--detach", exits=4).stdout)["reason_code"] == "key"
    provider.set(everyone=acts.RIGHT, latency_seconds=0.25)
    job.edit(limits={"concurrency": 1})
    started = json.loads(job.run("--json", "--detach").stdout)
    assert started["outcome"] == "running"
    command("cancel", job.file)
    deadline = time.monotonic() + 30
    while not (text := Path(started["summary"]).read_text()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert json.loads(text) == job.output.summary


def tick(job):
    scheduled = ScheduledJob(str(job.output.folder), {})
    scheduled.tick(job.file)
    while scheduled.busy:
        time.sleep(0.05)
    return job.output.summary


def test_a_plain_budget_starts_afresh_on_request_and_at_a_tick(job):
    job.load(300)
    job.edit({"max_tokens": 20}, budget={"tokens": 3000})
    first = run(job, exits=4)
    assert ending(first) == ("paused", "budget", False)
    assert run(job, exits=4)["run"]["ok"] == 0
    assert run(job, "--new-budget", exits=4)["run"]["ok"] > 0.8 * first["ok"] > 0
    assert tick(job)["run"]["ok"] > 0.8 * first["ok"]
    with pytest.raises(rowcall.Unfinished) as raised:
        rowcall.run(job.file, new_budget=True, progress=False)
    assert raised.value.results.summary.run.ok > 0.8 * first["ok"]


def test_a_budget_with_a_period_outlasts_finished_runs_variants_and_ticks(job):
    job.edit({"max_tokens": 20}, budget={"tokens": 5000})
    spent = run(job)["budget"]["spent"]
    job.edit(budget={"tokens": 5000, "per": "month"})
    assert run(job)["run"]["ok"] == 0
    job.load(300)
    assert printed("plan", job.file)["budget"]["left"] == 5000 - spent < 5000
    assert "tokens left of 5,000 tokens a month, until" in command("plan", job.file).stdout
    assert ending(run(job, exits=4)) == ("paused", "budget", True)
    assert run(job, "--sample", 200, exits=4)["run"]["ok"] == 0
    assert tick(job)["run"]["ok"] == 0
    billed = sum(line["input_tokens"] + line["output_tokens"] for line in history(job))
    assert metric(job, "budget_left", unit="tokens") == 5000 - billed >= 0
    assert run(job, "--new-budget", exits=4)["run"]["ok"] > 0


def test_a_killed_run_gets_its_line_from_the_next_and_clean_leaves_them(job, provider):
    job.edit(limits={"concurrency": 2})
    killed = provider.stall(job, after=10, waiting=2)

    def posted():
        post = printed("status", job.file)["run"]
        return post and post["progress"]["tally"]["ok"] == 10

    killed.until(posted, "a heartbeat")
    killed.kill()
    provider.release()
    summary = run(job)
    command("clean", job.file)
    first, second = history(job)
    assert ending(first) == ("killed", "interrupted", True)
    assert (first["run_ok"], second["run_ok"], second["ok"]) == (10, 10, 20)
    assert first["input_tokens"] + second["input_tokens"] == summary["input_tokens"]


def test_an_input_is_never_taken_for_the_history(job):
    job.rows.write_ndjson(job.folder / "runs.jsonl")
    job.edit(input="runs.jsonl", output=".")
    assert "would overwrite the input" in run(job, exits=2)["reason"]


def test_a_glob_beside_the_output_leaves_out_the_history(job):
    job.rows.write_ndjson(job.folder / "tickets.jsonl")
    job.edit(input="*.jsonl", output=".")
    assert run(job)["rows"] == run(job)["rows"] == 20


def test_metrics_follow_a_job_from_before_its_first_run(job, provider):
    job.edit(output='o"u\\t')
    assert metric(job, "state", state="new", job=str(job.folder / 'o"u\\t')) == 1
    assert metric(job, "last_success_timestamp_seconds") == 0
    began = time.time()
    run(job)
    job.load(30)
    provider.set(everyone=acts.BAD_KEY)
    ended = time.time()
    run(job, exits=4)
    assert (metric(job, "state", state="paused"), metric(job, "state", state="new")) == (1, 0)
    assert (metric(job, "rows", status="ok"), metric(job, "rows", status="pending")) == (20, 10)
    assert began < metric(job, "last_success_timestamp_seconds") < ended


def test_the_manual_lists_every_reason_code_as_it_is():
    lists = section(FAILURES, "Reason codes").split("These need you:")
    listed = [
        (code, retryable)
        for text, retryable in zip(lists, (True, False), strict=True)
        for codes in re.findall(r"(?m)^- (.*?):", text)
        for code in cited(codes)
    ]
    assert sorted(listed) == sorted((code, code.retryable) for code in ReasonCode)


def test_the_examples_for_other_tools_are_python():
    assert len([ast.parse(text) for _, text in blocks(NIGHTLY, "python other")]) == 2


def test_every_pause_in_the_library_names_its_reason():
    calls = [
        (f"{file.name}:{node.lineno}", len(node.args))
        for file in LIBRARY.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "Paused"
    ]
    assert calls
    assert [place for place, arguments in calls if arguments < 2] == []
