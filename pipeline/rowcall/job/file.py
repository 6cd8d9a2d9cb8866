"""Read a job file, and report each mistake in it with its line."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, SequenceNode

from rowcall.errors import JobError, suggest
from rowcall.job.job import Job
from rowcall.providers import Model

MAX_FILE_BYTES = 4 << 20
MAX_VALUES = 1_000_000
MAX_DEPTH = 100


class _Constructor(SafeConstructor):
    """YAML 1.2 has no dates, so 2027-01-02 stays text."""


_Constructor.add_constructor("tag:yaml.org,2002:timestamp", _Constructor.construct_yaml_str)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return yaml


class JobFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise JobError(
                    f"{path} is too large for a job file (over {MAX_FILE_BYTES:,} bytes)."
                )
            self._bytes = path.read_bytes()
        except OSError as error:
            raise JobError(
                f"Cannot read the job file {path}: {error.strerror}. `rowcall init DIR` writes one."
            ) from error
        self._settings = _parse(self._bytes, str(path))
        if not isinstance(self._settings, dict):
            raise JobError(f"{path} must hold settings, one a line, such as `input: rows.parquet`.")

    def job(self, overrides: Sequence[str] = ()) -> Job:
        """The job, with each `a.b=value` applied and its paths made absolute."""
        settings = copy.deepcopy(self._settings)
        for override in overrides:
            _override(settings, override)
        for name in ("input", "output"):
            if isinstance(value := settings.get(name), str) and value:
                settings[name] = _resolve(value, self.path.parent)
        with self.locating():
            try:
                return Job.model_validate(settings)
            except ValidationError as invalid:
                # A misspelt key comes first: it is often why another one is missing.
                errors = sorted(invalid.errors(), key=lambda e: e["type"] != "extra_forbidden")
                raise JobError("\n".join(self._placed(_explain(e)) for e in errors[:10])) from None

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Add the file, line and setting to any JobError that is about a setting."""
        try:
            yield
        except JobError as error:
            if not error.place:
                raise
            raise JobError(self._placed(error)) from error

    def _placed(self, error: JobError) -> str:
        node, line = _yaml().compose(self._bytes), ""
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
        return f"{self.path}{line}: {'.'.join(map(str, error.place))}: {error}"


def _parse(text: bytes | str, origin: str) -> Any:
    try:
        value = _yaml().load(text)
    except MarkedYAMLError as error:
        raise JobError(
            f"{origin}:{error.problem_mark.line + 1}: Not valid YAML: {error.problem}. Indent with "
            "spaces, and put quotes around a value that starts with {{ or holds ': '."
        ) from error
    except (YAMLError, RecursionError, TypeError, ValueError) as error:
        raise JobError(f"{origin}: Not valid YAML in UTF-8: {error}") from error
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


def _override(settings: dict[str, Any], override: str) -> None:
    path, equals, text = override.partition("=")
    if not equals or not path:
        raise JobError(f"--set {override}: Write it as setting=value, such as limits.rpm=500.")
    *parents, last = path.split(".")
    for name in parents:
        if name in ("model", "fallback") and isinstance(settings.get(name), str):
            with suppress(ValidationError):
                settings[name] = Model.model_validate(settings[name]).model_dump(exclude_none=True)
        if settings.get(name) is None:
            settings[name] = {}
        if not isinstance(settings := settings[name], dict):
            raise JobError(f"--set {path}: `{name}` is not a mapping. Set it as a whole.")
    # Prose is taken as typed, because YAML would read its colons and braces as structure.
    prose = path in ("prompt", "system", "revision")
    settings[last] = text if prose else _parse(text, f"--set {path}")


def _resolve(path: str, folder: Path) -> str:
    if path.startswith("s3://"):
        return path.rstrip("/")
    return os.path.abspath(folder / Path(path).expanduser())  # noqa: PTH100 - links stay links


def _explain(error: ErrorDetails) -> JobError:
    place: list[str | int] = []
    model: Any = Job
    known: dict[str, Any] = {}
    # Pydantic adds the names of union members to a location; only real settings are kept.
    for step in error["loc"]:
        if isinstance(step, str):
            if model is None:
                break
            known = {field.alias or name: field for name, field in model.model_fields.items()}
            model = _model_in(known[step].annotation) if step in known else None
        place.append(step)
    if error["type"] in ("extra_forbidden", "invalid_key"):
        return JobError(f"Unknown setting. {suggest(str(place[-1]), known)}", *place)
    if error["type"] == "missing":
        return JobError(f"Missing. Add it: {known[str(place[-1])].description}", *place)
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "It should")
    if place == ["prompt"] and isinstance(error["input"], dict):
        message += ". Put quotes around a prompt that starts with {{"
    return JobError(message.rstrip(".") + "." * (not message.endswith("?")), *place)


def _model_in(annotation: Any) -> Any:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
