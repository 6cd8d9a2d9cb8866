"""Erase the embeddings that a cascade has made of the forgotten rows' texts."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rowcall.maintenance.forget.output import CHUNK_ROWS, JobOutput, KeyedSource
from rowcall.report.tables import keys_of
from rowcall.storage import ID, locate
from rowcall.storage.records import hash_key
from rowcall.storage.vector_file import NO_KEY, VectorFile, embedded_texts, is_text, text_hashes


class EmbeddingCounts(NamedTuple):
    erased: int
    unlinked: int  # those that stay and name no key


def erase_embeddings(
    output: JobOutput, columns: Collection[str], forgotten: Sequence[KeyedSource], keys: Set[str]
) -> EmbeddingCounts:
    """Erase each vector of these rows' `columns`, unless a live row has the same text."""
    files = [VectorFile(path) for path in output.ledger.paths.all_embeddings.glob("*.bin")]
    if not files:
        return EmbeddingCounts(0, 0)
    key_hashes = np.fromiter(map(hash_key, keys), np.int64)
    texts = [np.empty(0, ID), *(hashes for hashes, _ in _texts(forgotten, columns))]
    for links in map(VectorFile.links, files):
        texts.append(links["hash"][np.isin(links["key_hash"], key_hashes)])
    theirs = np.unique(np.concatenate(texts))
    shared, heirs = np.zeros(len(theirs), bool), np.full(len(theirs), NO_KEY, np.int64)
    for hashes, own_keys in _texts(output.live_rows() if len(theirs) else (), columns):
        places, found = locate(hashes, theirs)
        for row in np.flatnonzero(found & ~shared[places]).tolist():
            if (key := own_keys[row]) not in keys:
                shared[places[row]] = True
                heirs[places[row]] = NO_KEY if key is None else hash_key(key)
    erased = unlinked = 0
    for file in files:
        stored = file.hashes()
        held = np.isin(theirs, stored)
        file.link(theirs[held & shared], heirs[held & shared])
        file.erase(theirs[held & ~shared], key_hashes)
        erased += int((held & ~shared).sum())
        unlinked += int((~np.isin(file.hashes(), file.links()["hash"])).sum())
    return EmbeddingCounts(erased, unlinked)


def _texts(
    tables: Iterable[KeyedSource], columns: Collection[str]
) -> Iterator[tuple[np.ndarray, list[str | None]]]:
    """The hash of each text in these columns, and its row's key, in chunks."""
    for source, key in tables:
        for field in source.schema:
            if field.name in columns and is_text(field.type):
                for table in source.chunks(list({key, field.name}), CHUNK_ROWS):
                    texts = embedded_texts(table[field.name].cast(pa.large_string()))
                    yield text_hashes(texts), keys_of(table, key)
