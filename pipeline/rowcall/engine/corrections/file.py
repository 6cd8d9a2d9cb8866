"""Write one decision at a time to a job's corrections file."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock

from rowcall.engine.corrections.cells import FieldReader, as_cell, is_blank
from rowcall.engine.corrections.editors import Cells, editor_for, is_editable, own_name
from rowcall.engine.corrections.entries import RANDOM, SEEN, Correction, Corrections, key_in
from rowcall.errors import JobError, suggest
from rowcall.job import Job
from rowcall.storage import Location
from rowcall.storage.layout import LedgerPaths

_LOCK_WAIT_S = 30
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,14}")


class CorrectionConflict(JobError):
    """A key's entry is no longer the expected one. `current` is what the file has now."""

    def __init__(self, current: Correction | None) -> None:
        super().__init__("This row's correction was changed elsewhere. Look at it again.")
        self.current = current


class CorrectionsFile:
    """The file that a job's `corrections` names. Raises JobError if it cannot be written.

    Each change reads it afresh under a lock, replaces it in one step, and is on disk when it
    returns. `expected` is the key's entry as the caller last read it, or None if it had none. If
    the file has another by now, nothing is written and CorrectionConflict is raised.
    """

    def __init__(self, job: Job) -> None:
        if not (job.corrections and job.key):
            raise JobError(
                "Name a file for them, as in `corrections: reviewed.csv`.", "corrections"
            )
        self._job, self._key = job, job.key
        file = Location(job.corrections)
        if not is_editable(file):
            raise JobError(
                f"{file} can be read, but not written. Save it as .csv, .jsonl or .parquet.",
                "corrections",
            )
        self._file = file if file.remote else Location(os.path.realpath(file.path))
        self._own_columns = [*job.answer_columns, SEEN, RANDOM]

    def save(
        self,
        key: str,
        values: Mapping[str, Any],
        *,
        seen: str | None = None,
        random: bool = False,
        expected: Correction | None = None,
    ) -> Correction:
        """Make these values the key's whole entry, and return it. Text is read as a cell's is."""
        fields = self._job.answer_columns
        for name in values:
            if name not in fields:
                raise JobError(f"There is no field '{name}'. {suggest(name, fields)}")
        if not (key and values):
            raise JobError("A correction needs its row's key, and a value for at least one field.")
        checked = {n: FieldReader(self._job, n).read(as_cell(v)) for n, v in values.items()}
        cells = {name: as_cell(checked[name]) if name in checked else None for name in fields}
        self._change(key, cells | {SEEN: seen and as_cell(seen), RANDOM: random}, expected)
        return Correction(checked, seen, random)

    def remove(self, key: str, *, expected: Correction | None) -> None:
        """Take out the key's entry. A row that has cells of the user's own keeps those."""
        self._change(key, None, expected)

    def _change(self, key: str, cells: Cells | None, expected: Correction | None) -> None:
        with self._locked():
            version = self._file.info()  # an editor does not heed the lock
            current = Corrections.read(self._job).entries.get(key)
            if current != expected:
                raise CorrectionConflict(current)
            if current is None and cells is None:
                return
            editor = editor_for(self._file, [self._key, *self._own_columns])
            content = editor.edited(self._changed_rows(editor.rows, editor.names, key, cells))
            if self._file.info() != version:
                raise CorrectionConflict(Corrections.read(self._job).entries.get(key))
            self._write(content)

    def _changed_rows(
        self, rows: list[Cells], names: list[str], key: str, cells: Cells | None
    ) -> dict[int, Cells | None]:
        key_names = [name for name in names if own_name(self._key, [name]) == name]
        changes: dict[int, Cells | None] = {}
        for number, row in enumerate(rows):
            if not any(key_in(row.get(name)) == key for name in key_names):
                continue
            if cells:
                changes[number] = row | {own_name(n, list(row)): c for n, c in cells.items()}
                continue
            ours = {own_name(name, list(row)) for name in self._own_columns}
            rest = {name: None if name in ours else cell for name, cell in row.items()}
            has_more = sum(not is_blank(cell) for cell in rest.values()) > 1
            changes[number] = rest if has_more else None
        if cells and not changes:
            new = {self._key: int(key) if _WHOLE_NUMBER.fullmatch(key) else as_cell(key), **cells}
            changes[len(rows)] = {own_name(name, names): cell for name, cell in new.items()}
        return changes

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if self._file.remote:
            lock = LedgerPaths(Location(self._job.output)).corrections_lock
        else:  # beside the file, which several jobs may share
            lock = Path(self._file.path).with_name(f".{self._file.name}.lock")
        try:
            with FileLock(lock, timeout=_LOCK_WAIT_S):
                yield
        except (OSError, UnicodeError) as error:
            raise JobError(f"Cannot write {self._file}: {error}. Nothing was saved.") from error

    def _write(self, content: bytes) -> None:
        if self._file.remote:
            self._file.write_bytes(content)
            return
        path = Path(self._file.path)
        with self._file.replacing() as file:
            if path.exists():
                shutil.copymode(path, file.name)
            file.write(content)
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)  # or a power cut could undo the renaming
        finally:
            os.close(folder)
