"""The commands that lead on from a job's results, written so that they can be pasted anywhere."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from rowcall import providers
from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.planning.former_tier import with_former_tier
from rowcall.engine.planning.retry import FIXED_IN_RETRY
from rowcall.engine.planning.variants import variant_file
from rowcall.errors import JobError, Kind
from rowcall.job import Job, JobFile
from rowcall.report.snapshot import last_job

_MAX_OVERRIDE_CHARS = 2000


class Advice(NamedTuple):
    """What to do next, and any command that does it."""

    text: str
    command: str | None = None

    def __str__(self) -> str:
        return f"{self.text} {self.command}" if self.command else self.text


class Commands:
    """Commands for the variant's latest run. `path` is the job file or folder that the user gave.

    A command that spends names the job file only if it then acts on that very run. Otherwise it
    has the word JOB, so that pasting it buys nothing.
    """

    def __init__(self, published: PublishedFiles, path: str) -> None:
        self._job, self._sample = last_job(published)
        self._variant = ["--as", published.name] if published.name else []
        self._file = file = JobFile.at(path)
        self._target = str(file.path.absolute()) if file else published.ledger.output.url
        start = published.last_start()
        self._published = published
        self._settings = start.job if start else published.summary().job

    def reading(self, verb: str, *words: str) -> str:
        """A command that only reads the results, such as `show`."""
        return shlex.join(["rowcall", verb, self._target, *self._variant, *words])

    def resume(self, purpose: str) -> Advice:
        sample = ["--sample", str(self._sample)] if self._sample else []
        overrides = _overrides(self._file, self._settings) if self._file else None
        return self._spending(purpose, "run", overrides, sample)

    def remedy(self, kind: Kind) -> Advice:
        """What to do about the rows that failed in this way."""
        if kind == Kind.INPUT:
            return Advice("Fix those rows or the prompt, and run again.")
        if kind.transient:
            return self.resume("The next run sends them again")
        words = ["--kind", kind.value]
        if kind == Kind.TRUNCATED:
            words += ["--set", more_tokens(self._job)]
        return self._spending("To send them again", "retry", self._retry_overrides(), words)

    def _retry_overrides(self) -> list[str] | None:
        """The --set values that a retry needs, or None if none would lead to this run's answers."""
        if self._file is None:
            return None
        with suppress(JobError):
            file = variant_file(self._file, self._published.name)
            overrides = _overrides(file, self._settings)
            if not (overrides and moves_answers(file.job(overrides), self._file, self._published)):
                return overrides
        return None

    def _spending(
        self, purpose: str, verb: str, overrides: list[str] | None, words: list[str]
    ) -> Advice:
        if overrides is None:
            purpose += ", with a job file that has this run's settings in place of JOB"
        elif overrides:
            purpose += ", with the settings in which this run differs from its job file"
        command = ["rowcall", verb, "JOB" if overrides is None else self._target, *self._variant]
        if self._job.code:
            command.append("--allow-code")
        for override in overrides or ():
            command += ["--set", override]
        return Advice(f"{purpose}:", shlex.join([*command, *words]))


def more_tokens(job: Job) -> str:
    """The --set value for a retry of rows whose replies were cut short."""
    cap = providers.effective_settings(job.model).get("max_tokens") or 1024
    return f"model.max_tokens={cap * 4}"


def moves_answers(job: Job, file: JobFile, published: PublishedFiles) -> bool:
    """Whether this is a job whose answers a retry of the file, or its variant, would not find."""
    try:
        plain = with_former_tier(variant_file(file, published.name).job(), published)
    except JobError:
        return True
    return job.identity() != plain.identity() or any(
        getattr(job, name) != getattr(plain, name) for name in ("prompt", "dedupe", *FIXED_IN_RETRY)
    )


def _overrides(file: JobFile, settings: Mapping[str, Any]) -> list[str] | None:
    """The --set values that turn the file into a run's stored settings, if a few can."""
    with suppress(JobError):
        overrides = list(_differences(file.job().public(), settings))
        short = sum(map(len, overrides)) <= _MAX_OVERRIDE_CHARS
        if short and file.job(overrides).public() == settings:
            return overrides
    return None


def _differences(own: Mapping[str, Any], wanted: Mapping[str, Any], at: str = "") -> Iterator[str]:
    for name, value in wanted.items():
        if isinstance(value, dict) and isinstance(own.get(name), dict):
            yield from _differences(own[name], value, f"{at}{name}.")
        elif name not in own or value != own[name]:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield f"{at}{name}={text}"
