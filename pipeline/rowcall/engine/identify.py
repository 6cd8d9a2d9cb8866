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
from pydantic import BaseModel

from rowcall.engine.attachments import Attacher
from rowcall.engine.columns import require_columns
from rowcall.engine.row import FileRef
from rowcall.engine.seen import Seen
from rowcall.errors import Failure, JobError, Kind
from rowcall.job import Attach, Job, Template, digest, python_values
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


class Recipe(BaseModel):
    """All that ids are made of, beside the input. It is kept, to tell what a change will cost."""

    salt: str  # the digest of the job's identity, in hex
    prompt: str
    validated: list[str] = []
    attach: list[Attach] = []
    dedupe: bool = False

    @classmethod
    def of(cls, job: Job, source: Source) -> Recipe:
        folder = source.files_folder
        return cls(
            salt=digest(job.identity()).hex(),
            prompt=job.prompt,
            validated=job.validated_columns(source.schema.names),
            attach=job.attach or ([Attach(column="path", folder=folder.url)] if folder else []),
            dedupe=job.dedupe,
        )


class Reader:
    """Reads an input as rows to ask. Making one raises JobError if the recipe does not fit it."""

    def __init__(self, recipe: Recipe, source: Source, ledger: Ledger) -> None:
        self.recipe, self.source = recipe, source
        require_columns(recipe.validated, source.schema, "validator_columns")
        self._attacher = Attacher(recipe.attach, source.schema, ledger) if recipe.attach else None
        self.prompted = self._template(recipe.prompt).columns(source.schema.names)

    def check(self, job: Job) -> None:
        """Raise JobError if the rows cannot be asked as this job says."""
        if self._attacher and job.pack != 1:
            raise JobError("Rows with files need a request each. Remove `pack`.", "pack")
        self._template(job.prompt).columns(self.source.schema.names)
        job.check_system(self.source.schema.names)

    def batches(self, prompt: str | None = None) -> Iterator[Identified]:
        """By default, under the recipe's own prompt."""
        template, validated = self._template(prompt or self.recipe.prompt), self.recipe.validated
        prompted = template.columns(self.source.schema.names)
        salt, seen = bytes.fromhex(self.recipe.salt), Seen()
        attached = self._attacher.columns if self._attacher else []
        columns = list(dict.fromkeys([*prompted, *validated, *attached, ROW_FAULT]))
        most = _BATCH_ROWS_WITH_FILES if attached else _BATCH_ROWS
        for table in self.source.batches(columns, rows_per_chunk(self.source.row_bytes, most)):
            prompts = template.render_all(table.select(prompted))
            extras = self._extras(table, prompts) if validated or attached else None
            if (faults := table[ROW_FAULT]).null_count < len(table):
                pairs = zip(faults.to_pylist(), prompts, strict=True)
                prompts = [Failure(Kind.INPUT, fault) if fault else text for fault, text in pairs]
            fingerprints = _fingerprints(salt, prompts, extras)
            halves = np.frombuffer(fingerprints, "<u8").reshape(-1, 2)
            ordinals = np.zeros(len(table), np.uint64)
            if not self.recipe.dedupe:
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
        if names := self.recipe.validated:
            columns = (python_values(table[name]) for name in names)
            rows = (dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True))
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
