"""What is different from the last run that published to the same place."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from rowcall.engine.identify import NO_ID, Reader, Recipe
from rowcall.errors import JobError
from rowcall.job import Job, digest
from rowcall.storage import ANSWERED, ID, Index, Ledger, locate

_ASK_PAST_ROWS = 10_000
_IDS_AT_A_TIME = 1 << 20
MAIN = "_main"  # a variant's name cannot start with an underscore


class Change(NamedTuple):
    """Changed settings, and the finished rows that they make due again."""

    settings: list[str]
    rows: int

    @property
    def needs_consent(self) -> bool:
        return self.rows > _ASK_PAST_ROWS

    def __str__(self) -> str:
        return (
            f"{' and '.join(self.settings)} changed, so {self.rows:,} finished rows are due again."
        )


class LastRun:
    def __init__(self, ledger: Ledger, name: str | None) -> None:
        self._ledger, self._name = ledger, name or MAIN
        self._note = ledger.note("asked", self._name) or ledger.note("asked", MAIN)

    def edits(self, job: Job, reader: Reader) -> list[str]:
        """The settings that may now give rows other ids."""
        if self._note is None:
            return []
        old, new = Recipe.model_validate(self._note), reader.recipe
        edits = self._changed_identity(job)
        differs = {
            "prompt": old.prompt != new.prompt,
            "attach": [a.column for a in old.attach] != [a.column for a in new.attach],
            "dedupe": old.dedupe and not new.dedupe,
        }
        edits += [setting for setting, changed in differs.items() if changed]
        return edits or ["validator_columns"] * (old.validated != new.validated)

    def answered(self, reader: Reader, index: Index) -> np.ndarray:
        """For each row, whether it has an answer under the settings of the last run."""
        old = Recipe.model_validate(self._note)
        # If its columns or folders have been renamed since, today's are the best guess.
        for renamed in ((), ("prompt",), ("attach",), ("prompt", "attach", "validated")):
            guess = old.model_copy(update={name: getattr(reader.recipe, name) for name in renamed})
            with suppress(JobError):
                reader = Reader(guess, reader.source, self._ledger)
                break
        return _for_each_row(reader, lambda ids: index.standing(ids) == ANSWERED)

    def change(self, job: Job, reader: Reader, index: Index) -> Change | None:
        """Count the cost of any change, which takes two passes over the input."""
        if not (settings := self.edits(job, reader)):
            return None
        answered = self.answered(reader, index)
        due = _for_each_row(reader, lambda ids: (index.standing(ids) < ANSWERED) & (ids != NO_ID))
        rows = int((answered & due).sum())
        return Change(settings, rows) if rows else None

    def require_same(self, job: Job, reader: Reader, index: Index) -> None:
        """A retry under other ids would find no failed row, and publish every row as pending."""
        changed = self._changed_identity(job)
        if not changed and (change := self.change(job, reader, index)):
            changed = change.settings
        if changed:
            raise JobError(
                f"{' and '.join(changed)} changed since the last run, so its failed rows are not "
                "this job's. Restore the job file and pass the change with --set, "
                "or use `rowcall run` to ask every row anew."
            )

    def remember(self, job: Job, reader: Reader) -> None:
        note = reader.recipe.model_dump(mode="json") | {"identity": _hashes(job.identity())}
        self._ledger.set_note("asked", self._name, note)

    def dropped(self, reader: Reader, ids: np.ndarray) -> int:
        """How many rows of the last results are not among `ids`, which are noted for next time."""
        asked = digest(reader.recipe.model_dump(exclude={"attach": {"__all__": {"folder"}}}))
        file = self._ledger.root / "published" / f"{self._name}.ids"
        stored = file.read_bytes() if file.exists() else asked
        before, now = np.frombuffer(stored, ID, offset=len(asked)), np.sort(ids)
        with file.replacing() as sink:
            sink.write(asked)
            sink.write(now.data)
        # Under other settings all ids differ, and only the number of rows can be compared.
        if not stored.startswith(asked) or not len(now):
            return max(0, len(before) - len(now))
        gone = 0
        for some in np.array_split(before, len(before) // _IDS_AT_A_TIME + 1):
            _, found = locate(some, now)
            gone += int((~found & (some != NO_ID)).sum())
        return gone

    def _changed_identity(self, job: Job) -> list[str]:
        new = _hashes(job.identity())
        old = self._note["identity"] if self._note else new
        return [name for name in old | new if old.get(name) != new.get(name)]


def _for_each_row(reader: Reader, test: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    found = np.concatenate([np.empty(0, bool), *(test(batch.ids) for batch in reader.batches())])
    if len(found) != reader.source.rows:
        raise JobError("The input changed while it was being read. Run again.")
    return found


def _hashes(settings: dict[str, Any]) -> dict[str, str]:
    """A short hash of each setting, by its dotted name."""
    flat = {f"model.{name}": value for name, value in settings["model"].items()}
    flat |= {name: value for name, value in settings.items() if name != "model"}
    return {name: digest({name: value}).hex()[:16] for name, value in flat.items()}
