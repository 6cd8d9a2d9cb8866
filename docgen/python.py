"""The public Python names, from their signatures and the first lines of their docstrings."""

import inspect
from collections.abc import Iterator
from typing import Any, get_args

import rowcall
from docgen.markdown import code_list, first_sentence
from rowcall import testing


def blocks() -> Iterator[str]:
    public = {name: getattr(rowcall, name) for name in dir(rowcall)}
    events = [event.__name__ for event in get_args(public.pop("Event"))]
    functions = {name: each for name, each in public.items() if inspect.isfunction(each)}
    errors = {name: each for name, each in public.items() if _is_error(each)}
    others = public.keys() - functions.keys() - errors.keys() - {"Agent", *events}
    members = [name for name in vars(rowcall.Agent) if not name.startswith("_")]

    yield from _section("Functions", functions)
    yield from _section("Classes", {"Agent": rowcall.Agent})
    yield f"An agent has {code_list(members)}."
    yield f"A stream's `Event` is one of {code_list(events)}."
    yield f"Calls also return or take {code_list(sorted(others))}."
    yield from _section("Errors and warnings", errors)
    yield from _section("rowcall.testing", {n: getattr(testing, n) for n in testing.__all__})


def _is_error(thing: Any) -> bool:
    return isinstance(thing, type) and issubclass(thing, Exception)


def _section(heading: str, things: dict[str, Any]) -> Iterator[str]:
    """A list of names. An async twin, such as `arun`, shares the line of `run`."""
    twins = {f"a{name}" for name in things}
    yield f"## {heading}"
    yield "\n".join(
        _entry(name, thing, has_twin=f"a{name}" in things)
        for name, thing in things.items()
        if name not in twins
    )


def _entry(name: str, thing: Any, *, has_twin: bool) -> str:
    called = inspect.isfunction(thing) or thing is rowcall.Agent
    signature = f"({', '.join(_parameters(thing))})" if called else ""
    twin = f", `a{name}`" if has_twin else ""
    return f"- `{name}{signature}`{twin}: {first_sentence(inspect.getdoc(thing) or '')}"


def _parameters(function: Any) -> Iterator[str]:
    """The names of the arguments that are positional or required."""
    for name, parameter in inspect.signature(function).parameters.items():
        required = parameter.default is parameter.empty
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD or (
            parameter.kind is parameter.KEYWORD_ONLY and required
        ):
            yield name
