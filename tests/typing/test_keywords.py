"""The typed keywords, beside the settings that they stand for."""

import inspect
import subprocess
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import pytest

import rowcall
from rowcall import testing
from rowcall.api import keywords
from rowcall.api.calls.checking import CallSettings
from rowcall.job import Job
from rowcall.providers import Model


def types_of(model):
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def choices(annotation):
    if get_origin(annotation) is Literal:
        return set(get_args(annotation))
    return set().union(*map(choices, get_args(annotation)))


NO_KEYWORDS = ("provider", "name", "connector", "former_tier")
OF_MODEL = {k: v for k, v in types_of(Model).items() if k not in NO_KEYWORDS}


@pytest.mark.parametrize(
    ("typed", "settings"),
    [
        (keywords.ModelKeywords, OF_MODEL),
        (keywords.CallKeywords, OF_MODEL | types_of(CallSettings)),
        (keywords.JobKeywords, OF_MODEL | types_of(Job)),
    ],
    ids=["model", "call", "job"],
)
def test_each_setting_has_a_line_in_keywords_py_with_its_choices(typed, settings):
    hints = get_type_hints(typed)
    assert hints.keys() == settings.keys()
    assert {name: choices(hints[name]) for name in hints} == {
        name: choices(settings[name]) for name in settings
    }


def test_mypy_takes_right_uses_and_refuses_wrong_ones():
    usage = Path(__file__).with_name("usage.py")
    words = [sys.executable, "-m", "mypy", "--warn-unused-ignores", usage]
    checked = subprocess.run(words, cwd=usage.parents[2], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout


def public_functions():
    things = [getattr(module, name) for module in (rowcall, testing) for name in module.__all__]
    functions = [thing for thing in things if inspect.isfunction(thing)]
    return [*functions, rowcall.Agent, rowcall.Agent.ask, testing.FakeModel]


@pytest.mark.parametrize("function", public_functions(), ids=lambda function: function.__name__)
def test_help_names_every_argument_and_has_an_example(function):
    text = inspect.getdoc(function)
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    assert [name for name in signature.parameters if f"{name}:" not in text] in ([], ["self"])
    assert "Example:" in text
