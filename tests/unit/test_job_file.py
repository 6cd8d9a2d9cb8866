"""A job file is read as people type it, and each mistake is named with its line."""

import pytest

from rowcall.errors import JobError
from rowcall.job import JobFile
from rowcall.job.file import apply_override
from rowcall.providers import Model
from testbed.settings import job_from

JOB = """\
input: rows.csv
output: out
model: openai/some-model
prompt: "Café? {{ text }}"
fields:
  urgent: [yes, no]
limits:
  rpm: 500
revision: 2027-01-02
"""


@pytest.fixture
def load(tmp_path):
    def load(content, *overrides):
        path = tmp_path / "job.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return JobFile(path).job(overrides)

    return load


def test_words_and_dates_stay_text_and_paths_start_from_the_file(load, tmp_path):
    job = load(JOB)
    assert (job.fields, job.revision) == ({"urgent": ["yes", "no"]}, "2027-01-02")
    assert (job.input, job.output) == (str(tmp_path / "rows.csv"), str(tmp_path / "out"))


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + JOB,
        JOB.replace("\n", "\r\n"),
        JOB.replace("\n", "  # a note\n  \n"),
        "---\n" + JOB.rstrip(),
        JOB + "examples:\n#  - input: a\ntolerate:\n",
    ],
    ids=["bom", "crlf", "comments", "marker", "empty headings"],
)
def test_how_the_file_was_saved_changes_nothing(load, saved):
    assert load(saved).public() == load(JOB).public()


MISTAKES = [
    (JOB.replace("limits", "limtis"), r":7: limtis: Unknown setting. Did you mean 'limits'"),
    (JOB.replace("rpm", "rmp"), r":8: limits.rmp: Unknown setting. Did you mean 'rpm'"),
    (JOB.replace("500", "many"), r":8: limits.rpm: It should be"),
    (JOB.replace("output: out", "output:"), r":2: output: Missing"),
    (JOB + "promt:\n", r":10: promt: Unknown setting"),
    (JOB + "temperature: 0\n", r":10: temperature: .*belongs under `model`"),
    (JOB + "encoding: cp1252\n", r":10: encoding: .*belongs under `read`"),
    (JOB + "budget: 20\n", r":10: budget: Write it as .* usd, tokens"),
    (JOB.replace("\n  rpm: 500", " {rpm: 5,000}"), r":7: limits.0: Unknown setting.* rpm, "),
    (JOB.replace("{{ text }}", "{{ unit price }}"), r":4: prompt: .*'price'\. Write a column"),
    (JOB + "3: x\n", r":10: 3: Unknown setting"),
    (JOB + "output: again\n", r":10: .*duplicate key.*Keep one"),
    (JOB.replace("  rpm", "\trpm"), r":8: .*not tabs"),
    (JOB.replace(": out", ":\u00a0out"), "no-break spaces"),
    (JOB.replace("  rpm", "\u00a0\u00a0rpm"), "no-break spaces"),
    (JOB.replace("  urgent", "\u00a0\u00a0urgent"), "no-break spaces"),
    (f"```yaml\n{JOB}```\n", "Remove the lines with ```"),
    (JOB.replace("rows.csv", r'"C:\data\rows.csv"'), ":1: .*single quotes"),
    (JOB.replace('"Café? {{ text }}"', "{{ text }}"), "quotes around"),
    (JOB.replace('"Café? {{ text }}"', "Say: {{ text }}"), ":4: .*quotes around"),
    (JOB.replace("openai/some-model", "{provider: openai, nmae: a}"), ":3: model.nmae: .*'name'"),
    (JOB.replace("openai/some-model", "[a]"), ":3: model: "),
    (JOB + "examples:\n  - input: a\n", r":11: examples.0.answer: Missing"),
    (JOB + "examples:\n  - {input: [a], answer: b}\n", r":11: examples.0.input: "),
    (JOB + "system: !!python/name:os.getcwd\n", ":10: Not valid YAML"),
    (JOB.encode("cp1252"), "Save it as UTF-8"),
    ("", "must hold settings"),
    ("a: &a [*a]", "100 levels"),
    ("a: " + "[" * 600, "Not valid YAML|100 levels"),
    ("#" * (5 << 20), "too large"),
]


@pytest.mark.parametrize(("content", "told"), MISTAKES, ids=[told for _, told in MISTAKES])
def test_a_mistake_is_named_with_its_place_and_remedy(load, content, told):
    with pytest.raises(JobError, match=told):
        load(content)


def test_a_folder_or_a_table_is_no_job_file(tmp_path):
    for path in (tmp_path, tmp_path / "rows.CSV"):
        with pytest.raises(JobError, match="is not a job file"):
            JobFile(path)


def test_set_takes_values_as_yaml_and_prose_as_typed(load, tmp_path):
    overrides = ["limits.rpm=9", "model.temperature=0.5", "prompt={{ a }}: b=c", "input=[ab].csv"]
    job = load(JOB, *overrides)
    assert (job.limits.rpm, job.model.temperature, job.model.name) == (9, 0.5, "some-model")
    assert (job.prompt, job.input) == ("{{ a }}: b=c", str(tmp_path / "[ab].csv"))


@pytest.mark.parametrize(
    ("override", "told"), [("limits", "setting=value"), ("prompt.a=1", "not a mapping")]
)
def test_a_wrong_set_is_explained(load, override, told):
    with pytest.raises(JobError, match=told):
        load(JOB, override)


def test_settings_from_python_are_checked_alike_and_left_unchanged(tmp_path):
    settings = {"input": "a.csv", "output": "out", "model": "openai/a", "prompt": "{{ a }}"}
    assert job_from(settings, tmp_path).input == str(tmp_path / "a.csv")
    assert settings["input"] == "a.csv"
    with pytest.raises(JobError, match=r"^limits\.rmp: Unknown setting"):
        job_from(settings | {"limits": {"rmp": 1}}, tmp_path)
    with pytest.raises(JobError, match=r"^prompt: The template"):
        job_from(settings | {"prompt": "{{"}, tmp_path)


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("zzz: 1", "Unknown setting. Remove it. `rowcall schema` describes every setting.$"),
        ("budget: {zzz: 1}", "Choose from: usd, tokens"),
        ("sample: 10", "the option --sample N"),
        ("sample_size: 10", "the option --sample N"),
    ],
)
def test_an_unknown_setting_gets_a_short_remedy_that_costs_nothing(load, line, remedy):
    with pytest.raises(JobError, match=remedy):
        load(JOB + line)


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        ({"history": [{"role": "user", "text": "About {{ text }}"}]}, "history.0.text"),
        ({"examples": [{"input": "{{text|upper}}", "answer": "a"}]}, "examples.0.input"),
        ({"examples": [{"input": "a", "answer": "{{ row.text }}"}]}, "examples.0.answer"),
        ({"fields": {"a": {"b": '{{ row["unit price"] }}', "c": "Other"}}}, "fields.a.b"),
        ({"fields": {"a": ["{{ text }}", "none"]}}, "fields.a.0"),
        ({"schema": {"type": "boolean", "description": "{{- text }}?"}}, "schema.description"),
        ({"questions": {"a": "Is it {{ unit_price }}?"}}, "questions.a.instructions"),
        (
            {"fallback": {"name": "m", "extra_body": {"user": "{{ text }}"}}},
            "fallback.extra_body.user",
        ),
    ],
)
def test_a_column_in_braces_is_refused_wherever_it_would_be_sent_as_typed(
    tmp_path, settings, place
):
    plain = {"input": "in.csv", "output": "out", "model": "ollama/m", "prompt": "{{ text }}"}
    job = job_from(plain | settings, tmp_path)
    job.check_placeholders(["other"])
    with pytest.raises(JobError, match="would not be filled in") as raised:
        job.check_placeholders(["text", "unit price"])
    assert ".".join(map(str, raised.value.place)) == place


def test_a_sample_for_a_plan_is_asked_as_the_plain_live_job_would_be(tmp_path):
    plain = {"input": "a.csv", "output": "out", "model": "openai/a", "prompt": "{{ a }}"}
    plain |= {"fields": {"b": "boolean"}, "mode": "live"}
    job = job_from(plain | {"mode": "batch", "cascade": {"text": "a"}}, tmp_path)
    assert job.for_measuring().public() == job_from(plain, tmp_path).public()


def test_an_override_leaves_the_file_and_its_aliases_as_they_were(tmp_path):
    path = tmp_path / "job.yaml"
    path.write_text(
        "input: a.csv\noutput: out\nprompt: '{{ a }}'\n"
        "model: &model {provider: openai, name: a}\nfallback: *model\n"
    )
    file = JobFile(path)
    changed = file.job(["model.name=b"])
    assert (changed.model.name, changed.fallback.name, file.job().model.name) == ("b", "a", "a")


def test_set_completes_a_model_that_is_written_in_short():
    settings = {"model": "azure/mine"}
    apply_override(settings, "model.base_url=https://acme.openai.azure.com")
    assert Model(**settings["model"]).urls == ["https://acme.openai.azure.com/openai/v1"]
