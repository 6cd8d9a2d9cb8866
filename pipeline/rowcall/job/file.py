"""Read a job's settings, and report each mistake in its file with its line."""

from __future__ import annotations

import copy
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from rowcall.errors import JobError, nearest, suggest, within
from rowcall.inputs import anchored_input
from rowcall.job.job import Job
from rowcall.providers.local import resolve_name
from rowcall.providers.model import expand_shorthand
from rowcall.storage import Location

MAX_FILE_BYTES = 4 << 20
MAX_VALUES = 1_000_000
MAX_DEPTH = 100
_MOST_SETTINGS_LISTED = 12
_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx")
# These are taken as typed, because YAML would read colons and braces as structure.
_PROSE = (
    *("prompt", "system", "revision", "input", "output", "where", "corrections"),
    *("read.separator", "read.query"),
)
# What a file holds that most likely broke it, and the remedy.
_SLIPS = {
    r"(?m)^```": "Remove the lines with ``` around the settings.",
    r"(?m)(^ *|:)\u00a0": "It has no-break spaces, as from a web page. Type plain ones.",
    r"(?m)^ *\t": "Indent with spaces, not tabs.",
    r'"[A-Za-z]:\\': "Put a path that has backslashes in single quotes.",
    r"": "Check the indentation, and put quotes around a value that starts with {{ or holds ': '.",
}


class _Constructor(SafeConstructor):
    """Makes Python values of YAML. As in YAML 1.2, a date such as 2027-01-02 stays text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


class JobFile:
    """A job's YAML file, which is read and parsed at once. Raises JobError."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if path.is_dir() or path.suffix.lower() in _TABLE_SUFFIXES:
            raise JobError(
                f"{path} is not a job file. Give the YAML file that names the input, the model and "
                "the prompt. `rowcall init DIR` writes one."
            )
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise JobError(
                    f"{path} is too large for a job file (over {MAX_FILE_BYTES:,} bytes)."
                )
            self._text = path.read_text("utf-8-sig")
        except UnicodeError as error:
            raise JobError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
        except OSError as error:
            raise JobError(
                f"Cannot read the job file {path}: {error.strerror}. `rowcall init DIR` writes one."
            ) from error
        self._settings = _parse(self._text, str(path))
        if not isinstance(self._settings, dict):
            raise JobError(f"{path} must hold settings, one a line, such as `input: rows.parquet`.")

    @classmethod
    def at(cls, path: str) -> JobFile | None:
        """The job file that a command's JOB|OUTPUT names, or None if it names an output."""
        return None if Location.of(path).remote or Path(path).is_dir() else cls(Path(path))

    def job(self, overrides: Sequence[str] = ()) -> Job:
        """The job, with each `a.b=value` applied and its paths made absolute."""
        settings = dict(self._settings)
        for override in overrides:
            apply_override(settings, override)
        with self.locating():
            return self._validated(anchored(settings, self.path.parent))

    def with_settings(self, settings: Mapping[str, Any]) -> JobFile:
        """A copy that reads as if the file had these settings in place of its own."""
        changed = copy.copy(self)
        changed._settings = {**self._settings, **settings}
        return changed

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Add the file, line and setting to any JobError that is about a setting."""
        try:
            yield
        except JobError as error:
            if not error.place:
                raise
            raise error.reworded(self._placed(error)) from error

    def _validated(self, settings: dict[str, Any]) -> Job:
        # A heading such as `limits:` has no value when the lines below it are commented out.
        known = settings_in(Job)
        given = {k: value for k, value in settings.items() if value is not None or k not in known}
        try:
            return Job.model_validate(given)
        except ValidationError as invalid:
            lines = dict.fromkeys(map(self._placed, explain(invalid, Job)))
            raise JobError("\n".join(lines)) from None

    def _placed(self, error: JobError) -> str:
        node, line = _yaml().compose(self._text), ""
        for step in error.place:
            children = {}
            if isinstance(node, MappingNode):
                children = {key.value: (key, value) for key, value in node.value}
            elif isinstance(node, SequenceNode):
                children = {str(n): (item, item) for n, item in enumerate(node.value)}
            if str(step) not in children:
                break
            start, node = children[str(step)]
            line = f":{start.start_mark.line + 1}"
        setting = f"{'.'.join(map(str, error.place))}: " if error.place else ""
        return f"{self.path}{line}: {setting}{error}"


def job_at(path: str) -> Job | None:
    """The job as its file has it now, which may differ from its last run. None for an output."""
    file = JobFile.at(path)
    return file.job() if file else None


def _remedy(text: str) -> str:
    return next(remedy for slip, remedy in _SLIPS.items() if re.search(slip, text))


def _parse(text: str, origin: str) -> Any:
    try:
        value = _yaml().load(text)
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        remedy = "Keep one." if isinstance(error, DuplicateKeyError) else _remedy(text)
        # For a repeated setting the parser quotes both values, and either may hold a password.
        problem = str(error.problem).partition(" with value ")[0]
        raise JobError(f"{origin}:{line}: Not valid YAML: {problem}. {remedy}") from None
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        raise JobError(f"{origin}: Not valid YAML: {error}. {_remedy(text)}") from error
    # Aliases can make a small file stand for an endless value.
    level, count = [value], 0
    for _ in range(MAX_DEPTH):
        nested = [
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        ]
        if (count := count + sum(map(len, nested))) > MAX_VALUES:
            break
        if not (level := [item for items in nested for item in items]):
            return value
    raise JobError(f"{origin} has over {MAX_VALUES:,} values or {MAX_DEPTH} levels. Simplify it.")


def overridden_by(overrides: Sequence[str]) -> list[str]:
    """The top-level settings that these `a.b=value` change."""
    return [override.partition("=")[0].partition(".")[0] for override in overrides]


def apply_override(settings: dict[str, Any], override: str) -> None:
    """Apply one `a.b=value` to the settings. The mappings inside them are copied, not changed."""
    path, equals, text = override.partition("=")
    if not equals or not path:
        raise JobError(f"--set {override}: Write it as setting=value, such as limits.rpm=500.")
    *parents, last = path.split(".")
    for name in parents:
        if name in ("model", "fallback") and isinstance(settings.get(name), str):
            settings[name] = expand_shorthand(settings[name]) or settings[name]
        if not isinstance(settings.get(name), dict | None):
            raise JobError(f"--set {path}: `{name}` is not a mapping. Set it as a whole.")
        settings[name] = dict(settings.get(name) or {})
        settings = settings[name]
    settings[last] = text if path in _PROSE else _parse(text, f"--set {path}")


def settings_in(model: type[BaseModel]) -> dict[str, FieldInfo]:
    """A model's fields, by the names that users write."""
    return {field.alias or name: field for name, field in model.model_fields.items()}


def explain(invalid: ValidationError, model: type[BaseModel]) -> list[JobError]:
    """The first of pydantic's complaints about `model`, in the words of a job's settings."""
    # A misspelt key comes first: it is often why another one is missing.
    errors = sorted(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    return [_explained(error, model) for error in errors[:10]]


def _explained(error: ErrorDetails, model: Any) -> JobError:
    place: list[str | int] = []
    known: dict[str, Any] = {}
    # Pydantic adds the names of union members to a location; only real settings are kept.
    for step, following in zip_longest(error["loc"], error["loc"][1:]):
        # A number is a place in a list, unless it is a key that should have been a name.
        if isinstance(step, str) or (error["type"] == "invalid_key" and step == error["loc"][-1]):
            if model is None:
                break
            known = settings_in(model)
            annotation = known[str(step)].annotation if step in known else None
            model = _model_in(annotation, listed=not isinstance(following, str))
        place.append(step)
    if error["type"] in ("extra_forbidden", "invalid_key"):
        return JobError(f"Unknown setting. {_instead_of(str(place[-1]), known)}", *place)
    if error["type"] == "model_type" and model:
        names = ", ".join(settings_in(model))
        return JobError(f"Write it as {{setting: value}}, with any of: {names}.", *place)
    if error["type"] == "missing":
        return JobError(f"Missing. Add it: {known[str(place[-1])].description}", *place)
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    if place == ["prompt"] and isinstance(error["input"], dict):
        message += ". Put quotes around a prompt that starts with {{"
    return JobError(message if message.endswith("?") else f"{message.rstrip('.')}.", *place)


def _instead_of(name: str, known: dict[str, Any]) -> str:
    if name.startswith("\u00a0"):
        return _remedy(name)
    for heading, field in known.items():
        if name in getattr(_model_in(field.annotation), "model_fields", ()):
            return f"It belongs under `{heading}`, as in {heading}: {{{name}: ...}}."
    return suggest_setting(name, known)


def suggest_setting(name: str, known: Collection[str]) -> str:
    """The remedy for a setting that does not exist."""
    meant = nearest(name, known)
    if meant == "samples":  # whoever meant a sample would pay many times for the whole input
        return (
            "To try a few rows, give `rowcall run` the option --sample N, or `rowcall.run` or "
            "`rowcall.map` the argument sample=N. `samples` asks every row several times."
        )
    if meant is None and len(known) > _MOST_SETTINGS_LISTED:
        return "Remove it. `rowcall schema` describes every setting."
    return suggest(name, known)


def _model_in(annotation: Any, *, listed: bool = True) -> Any:
    """The first model in an annotation. Unless `listed`, one that is not in a list is preferred."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    members = get_args(annotation)
    if not listed:
        members = tuple(sorted(members, key=_is_list))
    return next(filter(None, map(_model_in, members)), None)


def _is_list(annotation: Any) -> bool:
    return get_origin(annotation) is list


def anchored(given: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """A copy of settings with their paths made absolute, before the settings are validated.

    Values of a wrong type are left for validation to report.
    """
    settings = {name: _copied(value) for name, value in given.items()}
    attached, cascade = settings.get("attach"), settings.get("cascade")
    entries = attached if isinstance(attached, list) else [attached]
    paths: list[tuple[Any, str]]
    paths = [(settings, name) for name in ("input", "output", "corrections")]
    paths += [(entry, "folder") for entry in entries]
    for holder, name in paths:
        if isinstance(holder, dict) and isinstance(path := holder.get(name), str | Path) and path:
            with within(name if holder is settings else "attach"):
                if name == "input":
                    holder[name] = anchored_input(path, folder)
                else:
                    holder[name] = Location.of(path, folder).url
    pool = examples.get("from") if isinstance(examples := settings.get("examples"), dict) else None
    if isinstance(pool, str | Path) and pool:
        with within("examples", "from"):
            settings["examples"]["from"] = Location.of(pool, folder).url
    _anchor_models(settings, ("model", "fallback"), folder)
    if isinstance(cascade, dict):
        _anchor_models(cascade, ("model", "embeddings"), folder)
    return settings


def _anchor_models(holder: dict[str, Any], names: Sequence[str], folder: Path) -> None:
    for setting in names:
        match holder.get(setting):
            case str(short) if short.startswith("local/"):
                holder[setting] = f"local/{resolve_name(short.removeprefix('local/'), folder)}"
            case {"provider": "local", "name": str(name)}:
                holder[setting] = {**holder[setting], "name": resolve_name(name, folder)}
            case dict(model):
                holder[setting] = model = _anchored_secret(model, "api_key_file", folder)
                if isinstance(headers := model.get("extra_headers"), dict):
                    model["extra_headers"] = {
                        header: _anchored_secret(value, "file", folder)
                        for header, value in headers.items()
                    }


def _anchored_secret(holder: Any, name: str, folder: Path) -> Any:
    """A copy of a mapping in which the path of a secret's file, if it has one, is in `folder`."""
    if not isinstance(holder, dict):
        return holder
    path = holder.get(name)
    if isinstance(path, str) and path and not path.startswith("~") and "://" not in path:
        return {**holder, name: str(folder / path)}
    return dict(holder)


def _copied(value: Any) -> Any:
    """A copy that is deep enough that making paths absolute leaves the original alone."""
    if isinstance(value, list):
        return [dict(item) if isinstance(item, dict) else item for item in value]
    return dict(value) if isinstance(value, dict) else value
