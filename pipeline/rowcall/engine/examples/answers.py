"""Read the answers in a file of worked examples, as corrections are read."""

from __future__ import annotations

import logging
from functools import lru_cache
from typing import Any

import orjson

from rowcall.engine.corrections.cells import FieldReader, is_blank
from rowcall.engine.corrections.editors import place_of_row
from rowcall.errors import Failure, JobError, suggest
from rowcall.inputs import Source
from rowcall.job import Job
from rowcall.storage import Location

log = logging.getLogger(__name__)

_CHUNK_ROWS = 8192


def answers_in(job: Job, source: Source, file: Location) -> list[str | None]:
    """Each row's answer as a model should write it, or None if the row has no whole answer.

    Raises JobError for a value that the schema does not allow.
    """
    names, known = job.answer_columns, source.schema.names
    if set(names).isdisjoint(known):
        raise JobError(f"{file} has no column '{names[0]}'. {suggest(names[0], known)}")
    writer, answers, unfinished = _AnswerWriter(job, file), list[str | None](), 0
    for rows in source.own_rows([name for name in names if name in known], _CHUNK_ROWS):
        if fault := next(filter(None, rows.faults or ()), None):
            raise JobError(f"{file}: {fault}")
        for cells in zip(*map(rows.values, names), strict=True):
            filled = {n: cell for n, cell in zip(names, cells, strict=True) if not is_blank(cell)}
            try:
                answers.append(writer.write(filled) if filled else None)
            except (JobError, Failure) as error:
                raise JobError(f"{place_of_row(file, names, len(answers))}: {error}") from error
            unfinished += bool(filled) and answers[-1] is None
    if unfinished:
        log.warning(f"{unfinished:,} rows of {file} are no examples, since a field is blank.")
    return answers


class _AnswerWriter:
    """Turns a row's filled cells into the text of a reply."""

    def __init__(self, job: Job, file: Location) -> None:
        self._shape = shape = job.shape
        self._readers = {name: FieldReader(job, name) for name in job.answer_columns}
        self._checked = lru_cache(maxsize=4096)(self._check)  # labels recur
        self._needed, self._nulls = set(self._readers), dict[str, None]()
        # Among corrections, a blank cell means that nobody has checked the field.
        if shape and shape.tree.has_fields and file.url != job.corrections:
            required = shape.tree.root.required
            self._nulls = {name: None for name in required if shape.tree.columns[name].nullable}
            self._needed = set(required) - self._nulls.keys()

    def write(self, cells: dict[str, Any]) -> str | None:
        if not self._needed <= cells.keys():
            return None
        values = {
            name: reader.read(cells[name]) if name in cells else None
            for name, reader in self._readers.items()
            if name in cells or name in self._nulls
        }
        if self._shape and self._shape.tree.has_fields:
            return self._checked(orjson.dumps(values))
        (value,) = values.values()
        return self._checked(orjson.dumps(value)) if self._shape else value

    def _check(self, answer: bytes) -> str:
        assert self._shape
        return self._shape.example(orjson.loads(answer))
