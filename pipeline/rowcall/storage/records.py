"""The records that the ledger holds, and which of a row's records is its result."""

from __future__ import annotations

import base64
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

ID_BYTES = 16
NO_ID = bytes(ID_BYTES)  # for a row that cannot be asked
ID = np.dtype(f"S{ID_BYTES}")
VECTOR_NUMBER = np.dtype("<f4")
Status = Literal["ok", "failed", "pending", "rejected"]
UNNUMBERED = 1  # stands for every run from before runs were counted


class Record(NamedTuple):
    """What happened to a row, and what that cost. A `pending` record is of unfinished work.

    A `rejected` one says that the row's stored answer does not pass an edited validator.
    Journals store the fields by position, so a new one goes at the end.
    """

    id: str  # in hex
    status: Status
    at: int  # microseconds since 1970
    elapsed: float = 0.0
    attempts: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    settings: str | None = None
    model: str | None = None
    response: str | None = None
    answer: str | None = None  # the accepted value, as JSON
    replaces: int = 0  # if the row was asked before, the number of the run that asks again
    kind: str | None = None
    message: str | None = None
    http_status: int | None = None
    issues: Sequence[dict[str, str]] | None = None
    reasoning: str | None = None
    transcript: str | None = None  # as JSON
    logprobs: str | None = None  # as JSON
    probabilities: Sequence[dict[str, Any]] | None = None
    refused_calls: Sequence[dict[str, str]] | None = None
    tools: str | None = None  # these two are the digests of the code that was in force
    validators: str | None = None
    step: str | None = None  # a reply or a tool's result, as JSON; it never reaches a segment
    key_hash: int | None = None  # of the row that it was made for, so that `forget` finds it
    places: str | None = None  # of the answer's quotes, from `places_as_json`, if they are known
    dropped_items: int | None = None  # invalid items that were left out of the answer's lists
    vector: str | None = None  # from `encode_vector`; a segment holds the bytes themselves
    parts: str | None = None  # of a document under `split`, from `parts_as_json`

    def line(self) -> bytes:
        """The record as a journal holds it."""
        return orjson.dumps(tuple(self), option=orjson.OPT_APPEND_NEWLINE)


_ISSUE = pa.struct({"path": pa.string(), "keyword": pa.string(), "message": pa.string()})
_PROBABILITY = pa.struct(
    {"field": pa.string(), "option": pa.string(), "p": pa.float64(), "chosen": pa.bool_()}
)
RECORD_SCHEMA = pa.schema(
    {
        "id": pa.binary(ID_BYTES),
        "status": pa.string(),
        "at": pa.timestamp("us", "UTC"),
        "elapsed": pa.float64(),
        "attempts": pa.int64(),
        "input_tokens": pa.int64(),
        "output_tokens": pa.int64(),
        "cached_tokens": pa.int64(),
        "reasoning_tokens": pa.int64(),
        "cost": pa.float64(),
        "settings": pa.string(),
        "model": pa.string(),
        "response": pa.string(),
        "answer": pa.string(),
        "replaces": pa.int32(),
        "kind": pa.string(),
        "message": pa.string(),
        "http_status": pa.int32(),
        "issues": pa.list_(_ISSUE),
        "reasoning": pa.string(),
        "transcript": pa.string(),
        "logprobs": pa.string(),
        "probabilities": pa.list_(_PROBABILITY),
        "refused_calls": pa.list_(pa.struct({"tool": pa.string(), "arguments": pa.string()})),
        "tools": pa.string(),
        "validators": pa.string(),
        "step": pa.large_string(),
        "key_hash": pa.int64(),
        "places": pa.string(),
        "dropped_items": pa.int32(),
        "vector": pa.binary(),  # Parquet is several times slower with a list of numbers
        "parts": pa.string(),
    }
)
_REPLACES = RECORD_SCHEMA.get_field_index("replaces") - 1  # among the columns after the id
_VECTOR = RECORD_SCHEMA.get_field_index("vector") - 1
TOKENS = ("input_tokens", "output_tokens", "cached_tokens", "reasoning_tokens")
SUMMED = ("elapsed", "attempts", *TOKENS, "cost")


def from_lines(lines: Iterable[bytes]) -> pa.Table:
    """Journal lines as a table. A line that a crash tore is left out."""
    records = []
    for line in lines:
        try:
            records.append(orjson.loads(line))
        except orjson.JSONDecodeError:
            continue
    if not records:
        return RECORD_SCHEMA.empty_table()
    ids, *columns = zip(*records, strict=True)
    columns[_REPLACES] = tuple(map(int, columns[_REPLACES]))  # older journals have a boolean
    if len(columns) > _VECTOR and any(columns[_VECTOR]):
        columns[_VECTOR] = tuple(text and base64.b64decode(text) for text in columns[_VECTOR])
    # Most columns are empty, and Arrow would take as long over those as over the others.
    nulls, nothing = pa.nulls(len(ids)), (None,) * len(ids)
    known = [nulls if column == nothing else column for column in columns]
    newer = [nulls] * (len(RECORD_SCHEMA) - 1 - len(columns))
    return pa.table([list(map(bytes.fromhex, ids)), *known, *newer], schema=RECORD_SCHEMA)


def encode_vector(vector: np.ndarray) -> str:
    """The vector's float32 bytes in Base64, since a journal's line can hold no raw bytes."""
    return base64.b64encode(vector.astype(VECTOR_NUMBER, copy=False).tobytes()).decode()


def hash_key(key: str) -> int:
    """What records hold in place of a row's key, as `Rows.keys` spells it. It must never change."""
    hashed = blake2b(key.encode(errors="surrogatepass"), digest_size=8)
    return int.from_bytes(hashed.digest(), signed=True)


def has_status(table: pa.Table, *statuses: str) -> np.ndarray:
    return np.asarray(pc.is_in(table["status"], pa.array(statuses)))


def ids_of(table: pa.Table) -> np.ndarray:
    column = table["id"].combine_chunks()
    return np.frombuffer(column.buffers()[1] or b"", ID, len(column), column.offset * ID_BYTES)


def ids_from_hex(digits: Iterable[str]) -> np.ndarray:
    return np.frombuffer(bytes.fromhex("".join(digits)), ID)


def locate(ids: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A place for each id in `among`, which is sorted, and whether it is there."""
    if not len(among):
        return np.zeros(len(ids), np.int64), np.zeros(len(ids), bool)
    places = np.searchsorted(among, ids).clip(max=len(among) - 1)
    return places, among[places] == ids


def precedence(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each record's rank, and a tie-breaker. Among one row's records, the highest is its result.

    That is the latest replacement, else the first answer, else the latest failure. Which is the
    latest goes by the runs' numbers, since two machines' clocks may differ.
    """
    at, replaces = table["at"].cast(pa.int64()).to_numpy(), table["replaces"].to_numpy()
    ok, failed = has_status(table, "ok", "stale"), has_status(table, "failed")
    tier = (failed + 2 * ok).astype(np.int32)
    return (tier << 29) + replaces, np.where(ok & (replaces == 0), -at, at)


class LatestRuns:
    """The highest `replaces` of each id among some records."""

    def __init__(self, records: Iterable[pa.Table]) -> None:
        id_parts, run_parts = [np.empty(0, ID)], [np.empty(0, np.int32)]
        for table in records:
            id_parts.append(ids_of(table))
            run_parts.append(table["replaces"].to_numpy())
        ids, runs = np.concatenate(id_parts), np.concatenate(run_parts)
        order = np.lexsort((runs, ids))
        highest = order[last_of_each(ids[order])]
        self.ids, self.runs = ids[highest], runs[highest]

    def of(self, table: pa.Table) -> np.ndarray:
        """The number for each of the table's ids, or -1 where there is none."""
        return self.of_ids(ids_of(table))

    def of_ids(self, ids: np.ndarray) -> np.ndarray:
        places, found = locate(ids, self.ids)
        runs = np.full(len(ids), -1)
        runs[found] = self.runs[places[found]]
        return runs


def last_of_each(keys: np.ndarray) -> np.ndarray:
    """For sorted keys, whether each is the last of its kind."""
    return np.append(keys[1:] != keys[:-1], True)[: len(keys)]
