"""The records of documents, which are made from those of their parts.

A document's records are the only ones that are published. Together they carry what its parts have
cost, so each new one has only the spending that the earlier ones lack.
"""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import orjson

from rowcall.engine.asking.recorder import AskSpec
from rowcall.errors import Failure, Kind
from rowcall.schema import MAX_ISSUES, PydanticShape, Shape, places_as_json
from rowcall.storage import CHUNK_BYTES, ID_BYTES, NO_ID, Ledger, Record, outcomes, segment_name
from rowcall.storage.code import UNCHECKED
from rowcall.storage.parts import ListedPart, parts_as_json
from rowcall.storage.records import SUMMED
from rowcall.strategies.split.cutting import Span
from rowcall.strategies.split.joining import Joined, PartAnswer, join

# A run holds one of these for each part of each due document, so it is kept small.
PART = np.dtype([("id", f"V{ID_BYTES}"), ("start", "i4"), ("end", "i4"), ("divided", "?")])
_RECORDS_AT_A_TIME = 2048
_Outcome = Mapping[str, Any]  # the record that speaks for an id, with sums over all its records


class Document(NamedTuple):
    """A due row, with its parts in order."""

    id: str  # in hex
    key_hash: int | None
    parts: np.ndarray  # of PART
    # Under a retry of an answered row, the number of the run that made its answer. Else -1.
    answered_in: int = -1

    @property
    def listed(self) -> list[ListedPart]:
        return [ListedPart(part_id.hex(), *rest) for part_id, *rest in self.parts.tolist()]

    def begun(self) -> Record:
        """A record that only lists the parts, so that `clean` and `forget` can find theirs."""
        parts, now = parts_as_json(self.listed), time.time_ns() // 1000
        return Record(self.id, "pending", now, key_hash=self.key_hash, parts=parts)


def seal(ledger: Ledger, records: Iterable[Record]) -> None:
    ledger.seal(segment_name(), (record.line() for record in records))


class Joiner:
    """Makes the record of each document, from its parts' records as they are now."""

    def __init__(
        self, spec: AskSpec, column: str, documents: Sequence[Document], ledger: Ledger, run: int
    ) -> None:
        """`record` must then be called for each of the documents, in turn."""
        assert spec.job.shape, "checked with the settings"
        self._spec, self._shape, self._column, self._run = spec, spec.job.shape, column, run
        ids = b"".join(bytes.fromhex(d.id) + d.parts["id"].tobytes() for d in documents)
        self._outcomes = _outcomes(ledger, np.frombuffer(ids, f"S{ID_BYTES}"))

    def record(self, document: Document, cells: Mapping[str, Any], *, stopped: bool) -> Record:
        """The document's record. `stopped` says that the run may have left parts to ask."""
        own, *found = islice(self._outcomes, 1 + len(document.parts))
        record = document.begun()._replace(
            **_new_spending(own, found, document.key_hash),
            settings=self._spec.settings_hash,
            model=next((part["model"] for part in found if part["model"]), None),
            replaces=self._run,
            tools=self._spec.code.tools,
            validators=self._spec.code.validators or UNCHECKED,
        )
        pairs = zip(document.listed, found, strict=True)
        parts = [(part, outcome) for part, outcome in pairs if not part.divided]
        if any(_is_open(*each, document.answered_in if stopped else -1) for each in parts):
            return record
        if failed := [n for n, (_, outcome) in enumerate(parts) if outcome["status"] != "ok"]:
            return record if stopped else _as_failed(record, parts, failed)
        try:
            return self._as_answered(record, parts, cells)
        except Failure as failure:
            return record._replace(
                status="failed",
                kind=failure.kind.value,
                message=f"The joined lists of its parts do not fit the schema. {failure}",
                issues=[issue._asdict() for issue in failure.issues],
            )

    def _as_answered(
        self, record: Record, parts: list[tuple[ListedPart, _Outcome]], cells: Mapping[str, Any]
    ) -> Record:
        shape, found = self._shape, [outcome for _, outcome in parts]
        spans = [Span(part.start, part.end) for part, _ in parts]

        def join_values(values: Iterable[Any]) -> Joined:
            return join(shape, list(map(PartAnswer, spans, values)), cells, self._column)

        joined = written = join_values(orjson.loads(each["answer"]) for each in found)
        response, answer = found[0]["response"], found[0]["answer"]
        if len(parts) > 1:
            if isinstance(shape, PydanticShape):  # its validators run again on the response
                written = join_values(Shape.value(shape, each["response"]) for each in found)
            response, answer = shape.as_reply(written.value), orjson.dumps(joined.value).decode()
            Shape.accept(shape, response)  # a list may have a limit that no part exceeds
        dropped = [each["dropped_items"] for each in found if each["dropped_items"] is not None]
        return record._replace(
            status="ok",
            response=response,
            answer=answer,
            places=places_as_json(joined.places) if joined.places else None,
            dropped_items=sum(dropped) if dropped else None,
            issues=[issue for each in found for issue in each["issues"] or ()][:MAX_ISSUES] or None,
            reasoning="\n\n".join(filter(None, (each["reasoning"] for each in found))) or None,
            transcript=_joined_transcript(found),
            refused_calls=[call for each in found for call in each["refused_calls"] or ()] or None,
        )


def _outcomes(ledger: Ledger, ids: np.ndarray) -> Iterator[_Outcome]:
    for found in outcomes(ledger, ids, _RECORDS_AT_A_TIME, max_bytes=CHUNK_BYTES // 4):
        yield from found.rows.drop_columns(["at", "parts"]).to_pylist()


def _is_open(part: ListedPart, outcome: _Outcome, answered_in: int) -> bool:
    """Whether the part has yet to be asked, or to be asked again."""
    if part.id == NO_ID.hex():
        return False
    return outcome["status"] not in ("ok", "failed") or outcome["replaces"] <= answered_in


def _new_spending(own: _Outcome, parts: list[_Outcome], key_hash: int | None) -> dict[str, Any]:
    """What the parts have cost, less what the document's earlier records say."""
    # A part that two documents share counts for the one that it was asked for.
    paid = [
        p for p in parts if p["status"] and (key_hash is None or p["key_hash"] in (key_hash, None))
    ]
    spent: dict[str, Any] = {
        name: max(0, sum(part[name] or 0 for part in paid) - (own[name] or 0)) for name in SUMMED
    }
    billed = (part for part in paid if part["input_tokens"])
    if not any(p["cost"] is not None for p in parts) or any(p["cost"] is None for p in billed):
        spent["cost"] = None
    return spent


def _as_failed(
    record: Record, parts: list[tuple[ListedPart, _Outcome]], failed: list[int]
) -> Record:
    """The document's record, with one part's failure: a transient one, if any part has that."""

    def kind_of(number: int) -> Kind:
        return Kind(parts[number][1]["kind"] or Kind.INPUT)

    number = next((n for n in failed if kind_of(n).transient), failed[0])
    part, outcome = parts[number]
    others = f", and {len(failed) - 1:,} more" if len(failed) > 1 else ""
    where = f"Part {number + 1:,} of {len(parts):,} (characters {part.start:,} to {part.end:,})"
    why = outcome["message"] or "The prompt cannot be written for it."
    return record._replace(
        status="failed",
        kind=kind_of(number).value,
        message=f"{where} failed{others}. {why}" if len(parts) > 1 else why,
        http_status=outcome["http_status"],
        issues=outcome["issues"],
        response=outcome["response"],
    )


def _joined_transcript(parts: list[_Outcome]) -> str | None:
    transcripts = [orjson.loads(part["transcript"]) for part in parts if part["transcript"]]
    if not transcripts:
        return None
    turns = [turn for transcript in transcripts for turn in transcript["turns"]]
    return orjson.dumps(transcripts[0] | {"turns": turns}).decode()
