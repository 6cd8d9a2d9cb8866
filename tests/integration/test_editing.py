"""What helps with typing: the job file's JSON Schema, and shell completion."""

import json
import re
from pathlib import Path
from typing import get_args

import pytest
from click.shell_completion import ShellComplete
from jsonschema import Draft202012Validator
from pydantic import BaseModel
from ruamel.yaml import YAML

from rowcall.cli import main
from rowcall.job import Job, JobFile
from rowcall.report.job_schema import SECTION_SHORTHANDS, SETTING_SHORTHANDS
from tests.support.commands import command

CHECKOUT = Path(__file__).resolve().parents[2]
MINIMAL = {"input": "in.csv", "output": "out", "model": "anthropic/m", "prompt": "{{ text }}"}
SHORTHANDS = """
keep: text
attach: photo
pause_on: refusal
tools: datetime
validators: checks:own
validator_columns: text
revision: 2
schedule: "0 3 * * *"
limits:
history: [{role: user, content: Hello}, {role: assistant, text: Hi}]
model: {provider: anthropic, name: m, stop: END, betas: one}
read: {format: TSV, separator: tab, sheet: 2026}
---
attach: {column: photo, max_side: 512}
---
attach: [photo, {column: scan}]
---
questions: {urgent: Is it urgent?, stars: {instructions: How many?, options: [1, 2, 3]}}
"""


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(command("schema").stdout)
    Draft202012Validator.check_schema(schema)
    return Draft202012Validator(schema)


def test_the_schema_accepts_the_shorthands_that_the_job_file_does(validator, tmp_path):
    for settings in YAML(typ="safe").load_all(SHORTHANDS):
        (tmp_path / "job.yaml").write_text(json.dumps(MINIMAL | settings))
        JobFile(tmp_path / "job.yaml").job()
        validator.validate(MINIMAL | settings)


def test_the_schema_accepts_every_job_in_the_docs_and_the_examples(validator):
    files = [*CHECKOUT.glob("configs/**/*.yaml"), *CHECKOUT.glob("pipeline/**/job.yaml")]
    texts = [file.read_text() for file in files]
    for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/**/*.md")]:
        texts += re.findall(r"(?ms)^ *```yaml\n(.*?)^ *```", page.read_text())
    assert len(texts) > 10
    for text in texts:
        validator.validate(MINIMAL | (YAML(typ="safe").load(text) or {}))


@pytest.mark.parametrize(
    "slip", [{"promt": "x"}, {"model": "gpt"}, {"limits": {"rpm": "many"}}, {"input": None}]
)
def test_the_schema_refuses_a_slip(validator, slip):
    assert not validator.is_valid(MINIMAL | slip)


def sections(annotation, found):
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        if annotation not in found:
            found.add(annotation)
            for field in annotation.model_fields.values():
                sections(field.annotation, found)
    else:
        for inner in get_args(annotation):
            sections(inner, found)
    return found


def test_no_shorthand_is_added_to_the_job_file_without_the_schema():
    only_checked = {("Model", "base_url"), ("Model", "thinking")}
    only_checked |= {("Model", "api_key_file"), ("Model", "extra_headers")}
    for section in sections(Job, set()):
        name, decorators = section.__name__, section.__pydantic_decorators__
        if any(each.info.mode == "before" for each in decorators.model_validators.values()):
            assert name in SECTION_SHORTHANDS
        for each in decorators.field_validators.values():
            for setting in each.info.fields if each.info.mode == "before" else ():
                assert (name, setting) in SETTING_SHORTHANDS.keys() | only_checked


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_gets_a_completion_script(shell):
    asked = {"_ROWCALL_COMPLETE": f"{shell}_source"}
    assert f"{shell}_complete" in command(env=asked, prog_name="rowcall").stdout


def test_commands_options_and_job_files_complete():
    complete = ShellComplete(main, {}, "rowcall", "_ROWCALL_COMPLETE").get_completions
    assert [item.value for item in complete([], "sta")] == ["status"]
    assert [item.value for item in complete(["errors", "--kind"], "tru")] == ["truncated"]
    for name, each in main.commands.items():
        if any((parameter.metavar or "").startswith("JOB") for parameter in each.params):
            assert [item.type for item in complete([name], "jo")] == ["file"], name
