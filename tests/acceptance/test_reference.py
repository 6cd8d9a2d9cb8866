"""The manual's reference, held to the code that it describes."""

import re

import click
import pytest

import rowcall
from docgen.pages import GENERATORS, REFERENCE, up_to_date
from docgen.settings import GROUPS, IN_THE_ID, fields_of
from rowcall import testing
from rowcall.cli import main
from rowcall.cli.options import Exit
from rowcall.errors import Kind, ReasonCode
from rowcall.inputs.formats import FORMATS
from rowcall.job import Job
from rowcall.providers.vendors.table import VENDORS
from rowcall.report.job_schema import job_schema

JOB = {
    "input": "in.parquet",
    "output": "out",
    "key": "id",
    "model": "ollama/m",
    "prompt": "{{ text }}",
}
LABELS = {"fields": {"team": ["billing", "bug"]}}
LISTS = {"fields": {"names": {"items": "string"}}}
TOOLS = {"tools": ["datetime"]}
# For each setting: a value other than JOB's, and any settings that it needs beside it.
CHANGES = {
    "input": ("other.csv", {}),
    "read": ({"encoding": "cp1252"}, {}),
    "where": ("id > 1", {}),
    "key": ("other", {}),
    "attach": ({"column": "photo", "max_side": 512}, {}),
    "output": ("other", {}),
    "keep": ("id", {}),
    "explode": ("names", LISTS),
    "partition_by": ("day", {}),
    "accumulate": (True, {}),
    "corrections": ("corrections.csv", LABELS),
    "transcript": (True, {}),
    "system": ("Be brief.", {}),
    "examples": ([{"input": "Hi", "answer": "Hello"}], {}),
    "history": ([{"role": "user", "text": "Hi"}, {"role": "assistant", "text": "Hello"}], {}),
    "repeat": (2, {}),
    "split": ("text", LISTS),
    "revision": ("2", {}),
    "on_change": ("keep", {}),
    "fields": ({"urgent": "boolean"}, {}),
    "schema": ({"type": "integer"}, {}),
    "reasks": (0, {}),
    "validation": (False, LABELS),
    "validators": ("checks:check", {}),
    "probabilities": (True, LABELS),
    "samples": (3, LABELS),
    "questions": ({"urgent": "Is it urgent?"}, {}),
    "unsure": ({"below": 0.9}, LABELS | {"samples": 3}),
    "tools": ("datetime", {}),
    "max_tool_rounds": (2, TOOLS),
    "max_requests": (4, TOOLS),
    "on_request_start": ("hooks:start", {}),
    "on_request_end": ("hooks:end", {}),
    "budget": ({"tokens": 1000}, {}),
    "mode": ("batch", {"model": "openai/gpt-6-luna"}),
    "dedupe": (True, {}),
    "pack": (4, LABELS),
    "cascade": ({"text": "text"}, LABELS),
    "limits": ({"rpm": 60}, {}),
    "tolerate": (0.5, {}),
    "pause_on": ("refusal", {}),
    "schedule": ("0 3 * * *", {}),
    "fallback": ("ollama/other", {}),
}
# These reach the id through each row's own request and cells, and not through `Job.identity`.
THROUGH_THE_ROW = {"prompt", "messages", "validator_columns"}


def named_in(page):
    """Every word and flag that the page sets as code."""
    spans = re.findall(r"`([^`\n]+)`", (REFERENCE / page).read_text())
    return set(re.findall(r"[\w-]+", " ".join(spans)))


@pytest.mark.parametrize("page", GENERATORS, ids=lambda page: page.name)
def test_a_generated_page_is_up_to_date(page):
    assert page.read_text() == up_to_date(page), "Run `make docs`."


def test_each_setting_has_one_heading():
    assert sorted(" ".join(GROUPS.values()).split()) == sorted(fields_of(Job))


def properties_in(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", {})
        schema = list(schema.values())
    if isinstance(schema, list):
        for part in schema:
            yield from properties_in(part)


def test_every_setting_that_editors_offer_is_described():
    other_spellings = {"content"}  # of a turn's `text`
    assert set(properties_in(job_schema())) - named_in("settings.md") == other_spellings


@pytest.mark.parametrize("setting", sorted(fields_of(Job).keys() - THROUGH_THE_ROW - {"model"}))
def test_a_setting_is_marked_if_and_only_if_it_changes_the_ids(setting):
    value, needs = CHANGES[setting]
    before = Job.model_validate(JOB | needs)
    after = Job.model_validate(JOB | needs | {setting: value})
    assert (before.identity() != after.identity()) == (setting in IN_THE_ID)


def test_every_command_and_option_is_described():
    context = click.Context(main)
    names = set(main.list_commands(context))
    parameters = [each for name in names for each in main.get_command(context, name).params]
    options = [each for each in parameters if isinstance(each, click.Option) and not each.hidden]
    assert names | {flag for option in options for flag in option.opts} <= named_in("commands.md")


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("python.md", [*rowcall.__all__, *testing.__all__]),
        ("providers.md", VENDORS),
        ("inputs.md", FORMATS),
        ("failures.md", [*Kind, *ReasonCode, *(code.value for code in Exit)]),
    ],
)
def test_a_page_names_all_that_it_covers(page, names):
    assert set(map(str, names)) <= named_in(page)
