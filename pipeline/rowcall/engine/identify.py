"""Give each row the id under which its answer is stored.

An id is a fingerprint of the job's identity and of the row's rendered prompt, attachments and
validated cells. The n-th of several equal rows has n mixed in, so that each has an answer of its
own, unless the job dedupes. Position plays no other part. Changing any of this makes every stored
answer due again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from rowcall.engine.attachments import Attacher
from rowcall.engine.row import FileRef
from rowcall.engine.seen import Seen
from rowcall.errors import Failure, JobError, Kind
from rowcall.job import Attach, Job, Template, digest
from rowcall.storage import ID, ID_BYTES, ROW_FAULT, ROW_INDEX, Ledger, Source, rows_per_chunk

NO_ID = bytes(ID_BYTES)  # for a row that cannot be asked
_BATCH_ROWS, _BATCH_ROWS_WITH_FILES = 2048, 128


class Extras(NamedTuple):
    """What a row carries beside its prompt."""

    cells: bytes | None = None
    files: Sequence[FileRef] = ()


class Identified(NamedTuple):
    """A batch of rows."""

    indices: np.ndarray
    ids: np.ndarray
    prompts: list[str | Failure]
    extras: list[Extras] | None
    repeats: np.ndarray  # whether an equal row came before, unless the job dedupes


class Reader:
    """Reads a job's input as rows to ask. Making one checks the job against the input's columns."""

    def __init__(self, job: Job, source: Source, ledger: Ledger) -> None:
        self.job, self.source = job, source
        folder = source.files_folder
        attach = job.attach or ([Attach(column="path", folder=folder.url)] if folder else [])
        if attach and job.pack != 1:
            raise JobError("Rows with files need a request each. Remove `pack`.", "pack")
        self._attacher = Attacher(attach, source.schema, ledger) if attach else None
        self._validated = job.validated_columns(source.schema.names)
        self.prompted = self.columns_of(job.prompt)

    def columns_of(self, prompt: str) -> list[str]:
        """Raises JobError if the prompt does not fit the input."""
        return self._template(prompt).columns(self.source.schema.names)

    def batches(self, prompt: str | None = None, salt: bytes | None = None) -> Iterator[Identified]:
        """By default, under the job's own prompt and identity."""
        template, salt = (
            self._template(prompt or self.job.prompt),
            salt or digest(self.job.identity()),
        )
        prompted, seen = template.columns(self.source.schema.names), Seen()
        attached = self._attacher.columns if self._attacher else []
        columns = list(dict.fromkeys([*prompted, *self._validated, *attached, ROW_FAULT]))
        most = _BATCH_ROWS_WITH_FILES if attached else _BATCH_ROWS
        for table in self.source.batches(columns, rows_per_chunk(self.source.row_bytes, most)):
            prompts = template.render_all(table.select(prompted))
            extras = self._extras(table, prompts) if self._validated or attached else None
            if (faults := table[ROW_FAULT]).null_count < len(table):
                pairs = zip(faults.to_pylist(), prompts, strict=True)
                prompts = [Failure(Kind.INPUT, fault) if fault else text for fault, text in pairs]
            fingerprints = _fingerprints(salt, prompts, extras)
            halves = np.frombuffer(fingerprints, "<u8").reshape(-1, 2)
            ordinals = np.zeros(len(table), np.uint64)
            if not self.job.dedupe:
                askable = halves.any(axis=1)
                ordinals[askable] = seen.count_and_add(halves[askable, 0])
                halves[:, 1] ^= ordinals
            ids = np.frombuffer(fingerprints, ID)
            yield Identified(table[ROW_INDEX].to_numpy(), ids, prompts, extras, ordinals > 0)

    def _template(self, prompt: str) -> Template:
        return Template(prompt, alone=self._attacher is None)

    def _extras(self, table: pa.Table, prompts: list[str | Failure]) -> list[Extras]:
        """A row whose attachment fails gets that failure in place of its prompt."""
        extras = [Extras()] * len(table)
        if self._validated:
            rows = table.select(self._validated).to_pylist()
            extras = [Extras(orjson.dumps(row, default=str)) for row in rows]
        for n, files in enumerate(self._attacher.refs(table) if self._attacher else ()):
            if isinstance(files, Failure):
                prompts[n] = files
            else:
                extras[n] = Extras(extras[n].cells, files)
        return extras


def _fingerprints(
    salt: bytes, prompts: list[str | Failure], extras: list[Extras] | None
) -> bytearray:
    tails = [b""] * len(prompts) if extras is None else map(_tail, extras)
    return bytearray().join(
        sha256(salt + prompt.encode() + tail).digest()[:ID_BYTES]
        if isinstance(prompt, str)
        else NO_ID
        for prompt, tail in zip(prompts, tails, strict=True)
    )


def _tail(extras: Extras) -> bytes:
    # No UTF-8 text holds the byte 0xff, so no prompt can pass for a prompt with extras.
    parts = [extras.cells or b"", *(file.digest.encode() for file in extras.files)]
    return b"\xff" + b"\xff".join(parts)
