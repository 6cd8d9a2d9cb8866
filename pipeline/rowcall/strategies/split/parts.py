"""The parts of documents: their spans, their requests, and what the ledger says of each.

A part is rendered and given its id just as a row with that text would be in the job without
`split`. So its answer serves every version of the document that has the part, and a job that gains
`split` does not pay again for the rows that fit in one.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from rowcall import providers
from rowcall.engine.planning.ids import IdSpec, RenderedChunk, RowRenderer
from rowcall.errors import Failure, Kind
from rowcall.inputs import Source
from rowcall.job import Job
from rowcall.storage import CHUNK_BYTES, FAILED, ID, NO_ID, Index, Ledger, locate
from rowcall.storage.records import ids_of
from rowcall.strategies.split.cutting import Span, cut, halve

_BYTES_PER_TOKEN = 4
_SMALLEST_DIVIDED_BYTES = 256
# Each reply that is cut off is paid for in full, and its part's length may not be the cause.
_MOST_DIVISIONS_WHEN_CUT_OFF = 4
_MOST_PARTS_AT_A_TIME = 2048


class PartSpan(NamedTuple):
    """A span of the document that has this place in its chunk."""

    document: int
    start: int
    end: int
    times_cut_off: int = 0  # among the larger parts that it was cut from


class PartChunk(NamedTuple):
    """Some parts, rendered. Each has the index of its document."""

    parts: list[PartSpan]
    rendered: RenderedChunk
    states: np.ndarray
    divided: np.ndarray  # whether smaller parts stand in for it


class PartStates:
    """What the ledger says of parts. It is read when first used, and never again."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self.index = ledger, Index(ledger)

    def too_long(self, ids: np.ndarray) -> np.ndarray:
        """For each id, whether the model rejected its request for its length."""
        rejected = self.index.states(ids) == FAILED[Kind.REJECTED]
        if rejected.any():
            rejected &= locate(ids, self._too_long)[1]
        return np.asarray(rejected)

    def cut_off(self, ids: np.ndarray) -> np.ndarray:
        return np.asarray(self.index.states(ids) == FAILED[Kind.TRUNCATED])

    @cached_property
    def _too_long(self) -> np.ndarray:
        found = [np.empty(0, ID)]
        for table in self._ledger.read(("id", "kind", "http_status", "message")):
            rejected = table.filter(pc.equal(table["kind"], Kind.REJECTED.value))
            said = zip(*(rejected[n].to_pylist() for n in ("http_status", "message")), strict=True)
            flags = [providers.says_too_long(status, words or "") for status, words in said]
            found.append(ids_of(rejected)[np.array(flags, bool)])
        return np.unique(np.concatenate(found))


class Splitter:
    """Cuts a job's documents into parts, and renders them."""

    def __init__(self, job: Job, source: Source, ledger: Ledger) -> None:
        assert job.split, "only such a job has parts"
        self.column = job.split.column
        self._most_bytes = job.split.tokens * _BYTES_PER_TOKEN
        self._overlap_bytes = job.split.overlap_tokens * _BYTES_PER_TOKEN
        self._renderer = RowRenderer(IdSpec.of(job.for_parts(), source), source, ledger)

    def chunks(
        self, documents: RenderedChunk, due: np.ndarray, known: PartStates, wording: str | None
    ) -> Iterator[PartChunk]:
        """The parts of the `due` documents, and then those that stand in for parts too large."""
        assert documents.values, "the renderer gives them"
        texts = list(map(as_text, documents.values.values(self.column)))
        parts = [
            PartSpan(number, *span)
            for number in np.flatnonzero(due).tolist()
            for span in self._spans(texts[number])
        ]
        while parts:
            smaller: list[PartSpan] = []
            for some, rendered in self._rendered(documents, texts, parts, wording):
                cut_off, divided = known.cut_off(rendered.ids), np.zeros(len(some), bool)
                for n in np.flatnonzero(cut_off | known.too_long(rendered.ids)).tolist():
                    own = self._divide(some[n], texts[some[n].document], cut_off=cut_off[n])
                    divided[n] = bool(own)
                    smaller += own
                yield PartChunk(some, rendered, known.index.states(rendered.ids), divided)
            parts = smaller

    def _spans(self, text: str) -> list[Span]:
        return _not_blank(cut(text, self._most_bytes, self._overlap_bytes), text)

    def _divide(self, part: PartSpan, text: str, *, cut_off: bool) -> list[PartSpan]:
        """The part's halves, or none if dividing it is unlikely to help."""
        own, times = text[part.start : part.end], part.times_cut_off + int(cut_off)
        size = len(own.encode())
        if size < _SMALLEST_DIVIDED_BYTES or times > _MOST_DIVISIONS_WHEN_CUT_OFF:
            return []
        spans = _not_blank(halve(own, min(self._overlap_bytes, size // 8)), own)
        return [PartSpan(part.document, part.start + a, part.start + b, times) for a, b in spans]

    def _rendered(
        self, documents: RenderedChunk, texts: list[str], parts: list[PartSpan], wording: str | None
    ) -> Iterator[tuple[list[PartSpan], RenderedChunk]]:
        assert documents.values, "the renderer gives them"
        # A quarter of a chunk, since each part is held as a cell, as a prompt and as JSON.
        step = min(max(1, CHUNK_BYTES // 4 // self._most_bytes), _MOST_PARTS_AT_A_TIME)
        for first in range(0, len(parts), step):
            left = parts[first : first + step]
            owners = np.array([part.document for part in left])
            cells = [texts[part.document][part.start : part.end] for part in left]
            rows = documents.values.with_texts(owners, self.column, cells)
            for rendered in self._renderer.chunks_of(rows, wording):
                some, left = left[: len(rendered.ids)], left[len(rendered.ids) :]
                ordinals = documents.ordinals[[part.document for part in some]]
                yield some, _as_sent(rendered, ordinals)


def as_text(cell: object) -> str:
    """The text that is cut of a cell, in which quotes are looked for too."""
    return "" if cell is None else str(cell)


def _not_blank(spans: list[Span], text: str) -> list[Span]:
    """The spans that have more than white space, or the first if none has."""
    return [span for span in spans if not text[slice(*span)].isspace()] or spans[:1]


def _as_sent(parts: RenderedChunk, ordinals: np.ndarray) -> RenderedChunk:
    """Give equal documents parts of their own, and each part the prompt that is to be sent."""
    prompts, ids = parts.reworded or parts.prompts, parts.ids.copy()
    unaskable = (ids == NO_ID) | [isinstance(prompt, Failure) for prompt in prompts]
    ids.view("<u8")[1::2] ^= ordinals
    ids[unaskable] = NO_ID
    return parts._replace(ids=ids, prompts=prompts, ordinals=ordinals)
