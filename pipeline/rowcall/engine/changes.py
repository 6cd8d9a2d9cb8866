"""What is different from the last run that published to the same place."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from rowcall.engine.identify import NO_ID, Reader
from rowcall.errors import JobError
from rowcall.job import Job, digest
from rowcall.storage import ANSWERED, ID, Index, Ledger

_ASK_PAST_ROWS = 10_000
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

    def changed_settings(self, job: Job) -> list[str]:
        """The settings, other than the prompt, that now give rows other ids."""
        if self._note is None or self._note["salt"] == digest(job.identity()).hex():
            return []
        return list(_differences(self._note["identity"], _hashes(job.identity())))

    def require_same(self, job: Job) -> None:
        if changed := self.changed_settings(job):
            raise JobError(
                f"{' and '.join(changed)} changed since the last run, so its failed rows are not "
                "this job's. Restore the job file and pass the change with --set, "
                "or use `rowcall run` to ask every row anew."
            )

    def edits(self, job: Job) -> list[str]:
        reworded = self._note is not None and self._note["prompt"] != job.prompt
        return self.changed_settings(job) + ["prompt"] * reworded

    def answered(self, reader: Reader, index: Index) -> Iterator[np.ndarray]:
        """Batch by batch, which rows have an answer under the settings of the last run."""
        prompt = self._note["prompt"]
        try:
            reader.columns_of(prompt)
        except JobError:
            prompt = reader.job.prompt  # its columns were renamed, so this is the best guess
        for batch in reader.batches(prompt, bytes.fromhex(self._note["salt"])):
            yield index.standing(batch.ids) == ANSWERED

    def change(self, reader: Reader, index: Index) -> Change | None:
        """Count the cost of any change, which takes a pass over the input."""
        if not (settings := self.edits(reader.job)):
            return None
        rows = 0
        for answered, now in zip(self.answered(reader, index), reader.batches(), strict=True):
            rows += int(
                (answered & (index.standing(now.ids) < ANSWERED) & (now.ids != NO_ID)).sum()
            )
        return Change(settings, rows) if rows else None

    def remember(self, job: Job) -> None:
        identity = job.identity()
        note = {"salt": digest(identity).hex(), "identity": _hashes(identity), "prompt": job.prompt}
        self._ledger.set_note("asked", self._name, note)

    def dropped(self, job: Job, ids: np.ndarray) -> int:
        """How many rows of the last results are not among `ids`, which are noted for next time."""
        asked = digest({"identity": job.identity(), "prompt": job.prompt})
        file = self._ledger.root / "published" / f"{self._name}.ids"
        stored = file.read_bytes() if file.exists() else asked
        before, now = np.frombuffer(stored, ID, offset=len(asked)), np.sort(ids)
        with file.replacing() as sink:
            sink.write(asked)
            sink.write(now.data)
        # Under other settings all ids differ, and only the number of rows can be compared.
        if not stored.startswith(asked) or not len(now):
            return max(0, len(before) - len(now))
        places = np.searchsorted(now, before).clip(max=len(now) - 1)
        return int(((now[places] != before) & (before != NO_ID)).sum())


def _hashes(settings: dict[str, Any]) -> dict[str, str]:
    """A short hash of each setting, by its dotted name."""
    flat = {f"model.{name}": value for name, value in settings["model"].items()}
    flat |= {name: value for name, value in settings.items() if name != "model"}
    return {name: digest({name: value}).hex()[:16] for name, value in flat.items()}


def _differences(old: dict[str, str], new: dict[str, str]) -> Iterator[str]:
    return (name for name in old | new if old.get(name) != new.get(name))
