"""A job file as `input`: one command runs, plans and shows a chain of jobs."""

import json

import polars as pl
import pytest

import rowcall
from rowcall.engine.planning import consent
from rowcall.testing import FakeModel
from testbed import acts
from testbed.fake import KEY, FakeProvider, answer
from testbed.job import KEY_VARIABLE, tickets
from tests.support.commands import command, printed

ROWS = 40
BUGS = [n for n in range(ROWS) if answer(n)["label"] == "bug"]
OTHERS = [n for n in range(ROWS) if n not in BUGS]
PRICE = {"price": {"input": 2, "output": 10}}


@pytest.fixture
def writer():
    """The provider of the later jobs, which says whatever follows SAY in a prompt."""
    with FakeProvider() as writer:
        yield writer


@pytest.fixture
def first(rig, vendor, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, KEY)
    job = rig.job(vendor)
    job.load(tickets(ROWS).with_columns(day=pl.col("id") % 3))
    job.edit(PRICE, key="id")
    return job


@pytest.fixture
def after(rig, writer):
    def after(earlier, **settings):
        job = rig.job(writer, f"after-{earlier.folder.name}")
        job.edit(PRICE, **{"input": str(earlier.file), "key": "id", "schema": None} | settings)
        return job

    return after


@pytest.fixture
def second(first, after):
    return after(first, where="label = 'bug'", prompt="#{{ id }}#\nSAY {{ label }} {{ ref }}")


def asked(provider):
    return sum(provider.tries.values())


def rows_with(job, status):
    return sorted(job.output.results.filter(_status=status)["id"])


def test_one_command_runs_both_jobs_and_the_last_table_has_every_row(first, second, vendor, writer):
    summary = printed("run", second.file)
    assert second.output.results.select("id", "label", "answer").rows() == [
        (n, answer(n)["label"], f"bug {n}" if n in BUGS else None) for n in range(ROWS)
    ]
    assert summary["upstream"][str(first.file)]["ok"] == ROWS
    command("run", second.file)
    assert (asked(vendor), asked(writer)) == (ROWS, len(BUGS))


def test_a_sample_goes_down_the_chain_and_is_not_bought_again(second, vendor, writer):
    command("run", second.file, "--sample", 16)
    assert len(second.variant("sample").results) == asked(vendor) == 16
    assert 0 < asked(writer) < len(BUGS)
    assert printed("show", second.file, "--as", "sample", "--key", min(writer.tries))["prompt"]
    command("run", second.file)
    assert (asked(vendor), asked(writer)) == (ROWS, len(BUGS))


@pytest.mark.parametrize(
    ("prompt", "answered"),
    [
        ("{{ answer }}", BUGS),
        ("{{ answer | tojson }}", BUGS),
        ("{{ answer | default('none') }}", list(range(ROWS))),
        ("{% if answer %}{{ answer }}{% endif %}", list(range(ROWS))),
        ("{{ label }}", list(range(ROWS))),
    ],
)
def test_a_skipped_row_is_skipped_again_if_the_prompt_needs_its_field(
    second, after, prompt, answered
):
    third = after(second, prompt="#{{ id }}#\nSAY on " + prompt)
    command("run", third.file)
    assert rows_with(third, "ok") == answered
    results = third.output.results
    assert len(rows_with(third, "skipped")) == ROWS - len(answered)
    assert results["answer_input"].drop_nulls().to_list() == [f"bug {n}" for n in BUGS]
    assert [name for name in results.columns if name.endswith("_input")] == ["answer_input"]


def test_a_row_that_failed_upstream_waits_until_it_is_answered(first, second, after, vendor):
    third = after(second, prompt="#{{ id }}#\nSAY {{ answer }}")
    vendor.scripts = {BUGS[0]: [acts.REFUSED, acts.RIGHT]}
    ended = json.loads(command("run", third.file, "--json", exits=3).stdout)
    assert (ended["outcome"], ended["failed"], ended["waiting"]) == ("failed", 0, 1)
    assert second.output.summary["waiting"] == 1
    assert rows_with(third, "ok") == BUGS[1:]
    command("retry", first.file)
    assert printed("run", third.file)["waiting"] == 0
    assert rows_with(third, "ok") == BUGS


def test_where_acts_on_a_failed_row_only_if_it_names_the_status(first, after, vendor):
    vendor.scripts = {3: [acts.REFUSED]}
    first.edit(tolerate=0.1)
    second = after(first, where="label IS NULL", prompt="#{{ id }}#\nSAY again")
    assert printed("run", second.file)["waiting"] == 1
    second.edit(where="_status = 'failed'")
    command("run", second.file)
    assert rows_with(second, "ok") == [3]


def test_a_prompt_reads_an_upstream_list_and_never_a_missing_one_as_empty(first, after, vendor):
    first.edit(schema=None, fields={"points": {"items": {"fields": {"point": "string"}}}})
    points = acts.says({"points": [{"point": "a"}, {"point": "b"}]})
    vendor.everyone, vendor.scripts = points, {0: [acts.REFUSED]}
    second = after(first, prompt="#{{ id }}#\nSAY {% for p in points %}{{ p.point }}{% endfor %}")
    assert printed("plan", second.file)["waiting"]["to_send"] == ROWS
    command("run", second.file, exits=3)
    assert second.output.results["answer"].to_list() == [None] + ["ab"] * (ROWS - 1)


def test_a_pause_stops_the_chain(first, second, vendor, writer):
    vendor.everyone = acts.BAD_KEY
    ended = json.loads(command("run", second.file, "--json", exits=4).stdout)
    assert (ended["outcome"], ended["stopped_at"]) == ("paused", str(first.file))
    with pytest.raises(rowcall.Unfinished):
        rowcall.run(second.file)
    assert not asked(writer)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"prompt": "{{ lable }}"}, "Did you mean 'label'"),
        ({"where": "ref = 'bug'"}, "where: "),
        ({"model": {"api_key_env": "NO_SUCH_KEY"}}, "NO_SUCH_KEY"),
    ],
)
def test_a_mistake_in_a_later_job_is_found_before_the_first_sends(
    second, after, vendor, mistake, message
):
    third = after(second, prompt="{{ text }}")
    second.edit(**mistake)
    said = command("run", third.file, exits=2).stderr
    assert message in said
    assert str(second.file) in said
    assert not asked(vendor)


def test_a_cycle_a_shared_output_and_a_missing_file_are_refused(first, second):
    for settings, message in [
        ({"output": str(second.output.folder)}, "the same output"),
        ({"input": str(second.file)}, "form a cycle"),
        ({"input": "job.yaml"}, "form a cycle"),
        ({"input": "gone.yaml"}, "no job file"),
    ]:
        first.edit(**settings)
        for verb in ("run", "plan", "status"):
            assert message in command(verb, second.file, exits=2).stderr


def test_yes_reaches_the_earlier_job(first, second, vendor, monkeypatch):
    monkeypatch.setattr(consent, "_ASK_PAST_ROWS", 5)
    command("run", second.file)
    first.edit(prompt="Sort this: {{ text }}")
    assert "--yes" in command("run", second.file, exits=2).stderr
    command("run", second.file, "--yes")
    assert asked(vendor) == 2 * ROWS


def test_plan_and_status_cover_the_chain_before_and_after_it_has_run(first, second, vendor):
    plan = printed("plan", second.file)
    assert plan["upstream"][str(first.file)]["to_send"] == plan["not_due"]["waiting"] == ROWS
    assert plan["waiting"]["cost"] > 0
    assert "if every waiting row is asked" in command("plan", second.file).stdout
    assert printed("status", second.file)["upstream"][str(first.file)]["state"] == "new"
    assert not first.output.folder.exists()
    command("run", first.file)
    plan = printed("plan", second.file)
    assert (plan["to_send"], plan["not_due"]["skipped"]) == (len(BUGS), len(OTHERS))
    command("run", second.file)
    assert command("status", second.file).stdout.count("Finished.") == 2
    metrics = command("status", second.file, "--prometheus").stdout
    assert (metrics.count('status="ok"'), metrics.count("# TYPE rowcall_job_rows ")) == (2, 1)
    first.edit(prompt="Sort this: {{ text }}")
    assert printed("plan", second.file)["not_due"]["waiting"] == ROWS


@pytest.mark.parametrize("also", [{}, {"partition_by": "day"}, {"accumulate": True}], ids=str)
def test_an_earlier_job_may_be_partitioned(first, second, writer, also):
    first.edit(partition_by="day")
    second.edit(**also)
    command("plan", second.file)
    command("run", second.file)
    new = next(n for n in range(ROWS, 99) if answer(n)["label"] == "bug")
    first.load(pl.concat([first.rows, tickets([new]).with_columns(day=pl.lit(7, pl.Int64))]))
    results = rowcall.run(second.file)
    assert sorted(results.table.filter(_status="ok")["id"]) == [*BUGS, new]
    assert (len(results), asked(writer)) == (ROWS + 1, len(BUGS) + 1)
    if "partition_by" in also:
        assert results.summary.partitions.written == ["day=7"]


def test_python_runs_and_plans_a_chain_from_a_mapping(first, tmp_path):
    job = {"input": first.file, "output": tmp_path / "replies", "model": FakeModel("Sorry")}
    job |= {"where": "label = 'bug'", "prompt": "{{ text }}"}
    assert "Job 2 of 2" in str(rowcall.plan(job))
    results = rowcall.run(job)
    assert results.answers == ["Sorry" if n in BUGS else None for n in range(ROWS)]
    assert results.upstream[str(first.file)].summary.ok == ROWS


def test_an_earlier_files_code_needs_leave_even_under_a_mapping(first, tmp_path, vendor):
    first.edit(validators=["checks:fine"])
    job = {
        "input": first.file,
        "output": tmp_path / "o",
        "model": FakeModel(),
        "prompt": "{{ id }}",
    }
    with pytest.raises(rowcall.JobError, match="allow_code"):
        rowcall.run(job)
    assert not asked(vendor)


def test_a_tick_renews_an_earlier_jobs_budget(first, second, vendor):
    first.edit(budget={"tokens": 3000}, model={"max_tokens": 50})
    command("run", second.file, exits=4)
    command("run", second.file, exits=4)
    before = asked(vendor)
    command("run", second.file, "--tick", exits=4)
    assert asked(vendor) >= 1.5 * before > 0


def test_forget_names_the_other_outputs_of_the_chain(first, second, after):
    third = after(second, prompt="#{{ id }}#\nSAY {{ label }}")
    command("run", third.file)
    for job in (first, second, third):
        others = {str(each.output.folder) for each in (first, second, third) if each is not job}
        receipt = printed("forget", job.file, "--key", BUGS[0], "--yes")
        assert (set(receipt["chain"]), receipt["answers"]) == (others, 1)


def test_a_long_document_is_summarised_from_its_parts_lists(first, after, vendor):
    text = "\n\n".join(f"Paragraph {n} has words. " * 20 for n in range(12))
    first.load(pl.DataFrame({"id": [0, 1], "text": [text, "Not wanted."]}))
    fields = {"points": {"items": {"fields": {"point": "string"}}}}
    first.edit(schema=None, fields=fields, explode="points", where="id = 0")
    first.edit(split={"column": "text", "tokens": 400, "overlap": 0})
    vendor.everyone = acts.says({"points": [{"point": "p"}]})
    second = after(first, prompt="SAY {{ points | length }}")
    assert printed("plan", second.file)["not_due"]["waiting"] == 1
    command("run", second.file)
    assert asked(vendor) > 2
    assert second.output.results["answer"].to_list() == [str(asked(vendor)), None]


def test_repeats_stay_apart_down_the_chain(first, after):
    first.edit(repeat=2)
    second = after(first, where="_repeat = 1", prompt="SAY {{ ref }}")
    command("run", second.file)
    results = second.output.results.select("_repeat", "answer")
    assert results.rows() == [row for n in range(ROWS) for row in [(0, None), (1, str(n))]]


def test_a_later_job_may_run_in_batches(first, second, writer):
    second.edit(mode="batch")
    command("run", second.file)
    assert [sorted(batch.rows) for batch in writer.batches] == [BUGS]
    assert rows_with(second, "skipped") == OTHERS


def test_a_trial_of_packs_is_a_share_of_the_picked_rows(first, tmp_path):
    first.load(600)
    job = {"input": first.file, "output": tmp_path / "packed", "prompt": "{{ text }}"}
    job |= {"model": (model := FakeModel()), "pack": "auto", "fields": {"angry": "boolean"}}
    rowcall.run(job, where="id < 20")
    assert len(model.requests) <= 20
    assert rowcall.run(job).summary.ok == 600
    assert list((tmp_path / "packed/.rowcall/packing").iterdir())


def test_an_earlier_job_may_embed(first, after, vendor):
    first.edit({"api": "embeddings"}, schema=None)
    second = after(first, prompt="SAY {{ embedding | length }}")
    assert printed("plan", second.file)["not_due"]["waiting"] == ROWS
    command("run", second.file)
    assert set(second.output.results["answer"]) == {str(len(first.output.results["embedding"][0]))}


def test_a_correction_reaches_the_next_job_and_an_export(first, second, vendor, writer, tmp_path):
    command("run", second.file)
    (tmp_path / "fixed.csv").write_text(f"id,label\n{OTHERS[0]},Bug\n")
    first.edit(corrections=str(tmp_path / "fixed.csv"))
    command("run", second.file)
    assert rows_with(second, "ok") == sorted([*BUGS, OTHERS[0]])
    assert (asked(vendor), asked(writer)) == (ROWS, len(BUGS) + 1)
    command("export", first.file, tmp_path / "corrected.csv", "--where", "_corrected")
    assert pl.read_csv(tmp_path / "corrected.csv").select("id", "label").rows() == [
        (OTHERS[0], "bug")
    ]
