"""The ids of a variant's published rows: one file of them, or one for each partition.

Under `on_change: keep`, the ids that the rows had under earlier settings follow their own. So equal
rows keep their counts under those settings too, and `clean` knows their answers without the input.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Callable, Collection
from hashlib import sha256

import numpy as np

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.partitions.counts import assign_counts
from rowcall.engine.partitions.manifest import Manifest
from rowcall.engine.partitions.scope import Scope
from rowcall.job import digest
from rowcall.storage import ID, NO_ID, Location, locate
from rowcall.storage.id_index import Entries, IdIndex, heads_and_tails
from rowcall.storage.id_order import IdSearch, sorted_ids
from rowcall.storage.overlap import each_at, map_at
from rowcall.storage.published import WHOLE

_IDS_AT_A_TIME = 1 << 16
_HEADER_BYTES = len(digest({}))  # the digest of the ids' spec, at the start of the one file


def published_ids(published: PublishedFiles) -> np.ndarray:
    """The ids of the rows of the last results, with any earlier ones."""
    stored = map_at(published.folder, Location.read_bytes, published.partition_ids.files())
    parts = (np.frombuffer(data, ID) for data in stored)
    return np.concatenate([_unpartitioned(published), _ids_in(published.earlier_ids), *parts])


def erase_published_ids(
    published: PublishedFiles, is_gone: Callable[[np.ndarray], np.ndarray]
) -> None:
    """Take ids out of the last results' lists. The manifest must have been deleted."""
    starts = dict.fromkeys(published.partition_ids.files(), 0)
    if published.earlier_ids.exists():
        starts[published.earlier_ids] = 0
    if published.ids.exists():
        starts[published.ids] = _HEADER_BYTES
    for file, start in starts.items():
        stored = file.read_bytes()
        ids = np.frombuffer(stored, ID, offset=start)
        if (gone := is_gone(ids)).any():
            file.write_bytes(stored[:start] + ids[~gone].tobytes())


class PublishedIds:
    """The ids of the partitions in a manifest."""

    def __init__(self, published: PublishedFiles, manifest: Manifest) -> None:
        self._published, self._index = published, IdIndex(published.partition_index)
        self._names = {p: note.ids for p, note in manifest.partitions.items() if p != WHOLE}
        self._notes = manifest.partitions

    def of(self, partition: str) -> np.ndarray:
        """A partition's ids, sorted. One that was not published has none."""
        if partition == WHOLE:
            return _unpartitioned(self._published)
        if partition not in self._names:
            return np.empty(0, ID)
        return self._read(self._names[partition])[: self._notes[partition].summary.rows]

    def missing(self) -> set[str]:
        """The partitions whose ids are no longer there."""
        there = self._published.partition_ids.files() if self._names else {}
        return {p for p, name in self._names.items() if self._file(name) not in there}

    def holding(self, ids: np.ndarray) -> set[str]:
        """The partitions that have any of these ids."""
        if not self._names:
            held = (self.of(WHOLE), np.sort(_ids_in(self._published.earlier_ids)))
            return {WHOLE} if any(locate(ids, some)[1].any() for some in held) else set()
        holders = self._index.holders(ids)
        return {partition for partition, name in self._names.items() if name in holders}

    def counts(self, fingerprints: np.ndarray, scope: Scope) -> np.ndarray:
        """The count of each row of the scope, given the ids that the rows have without one."""

        def stored(partition: str) -> np.ndarray:
            name = self._names.get(partition)
            return self._read(name) if name else self.of(partition)

        before = list(map_at(self._published.folder, stored, scope.spans))
        held = self._like(fingerprints, scope.untouched)
        return assign_counts(fingerprints, list(scope.spans.values()), before, held)

    def shared_with_earlier(self, ids: np.ndarray, scope: Scope) -> np.ndarray:
        """For each row of the scope, whether an untouched partition before its own has its id."""
        held, shared = self._like(ids, scope.untouched), np.zeros(len(ids), bool)
        for partition, span in scope.spans.items() if len(held.heads) else ():
            earlier = held.of({self._names[p] for p in scope.untouched if p < partition})
            heads, _ = heads_and_tails(ids[span.start : span.stop])
            shared[span.start : span.stop] = np.isin(heads, earlier.heads)
        return shared

    def with_moved_costs(self, ids: np.ndarray, scope: Scope) -> set[str]:
        """The untouched partitions that gain or lose the cost of an answer which rows share.

        The first partition that has the answer bears it, and the scope's `ids` may change which.
        """
        replaced = list(self._names.keys() - scope.untouched.keys())
        before = dict(zip(replaced, map_at(self._published.folder, self.of, replaced), strict=True))
        now = {partition: ids[span.start : span.stop] for partition, span in scope.spans.items()}
        held = self._like(np.concatenate([ids, *before.values()]), scope.untouched)
        names = sorted(scope.untouched.keys() - {WHOLE})
        places = {self._names[partition]: place for place, partition in enumerate(names)}
        heads, which = np.unique(held.heads, return_inverse=True)
        holders = np.array([places.get(name, 0) for name in held.names], int)[held.members]
        first = np.full(len(heads), len(names))  # for each answer, its first place in `names`
        np.minimum.at(first, which, holders)

        def borne_by(partitions: dict[str, np.ndarray]) -> np.ndarray:
            """For each answer, whether one of these has it before any untouched partition."""
            borne = np.zeros(len(heads), bool)
            for name, own in partitions.items():
                borne |= np.isin(heads, heads_and_tails(own)[0]) & (bisect(names, name) <= first)
            return borne

        return {names[place] for place in first[borne_by(before) != borne_by(now)]}

    def dropped(self, ids: np.ndarray, scope: Scope, spec_digest: bytes) -> int:
        """Count the published rows that are neither untouched nor among the scope's `ids`."""
        if not self._published.ids.exists() or WHOLE in scope.untouched:
            return 0
        replaced = [WHOLE, *(self._names.keys() - scope.untouched.keys())]
        before = map_at(self._published.folder, self.of, replaced)
        # Under other settings all ids differ, and only the number of rows can be compared.
        if self._published.ids.open().read(_HEADER_BYTES) != spec_digest:
            return max(0, sum(map(len, before)) - len(ids))
        now, gone = IdSearch(sorted_ids(ids)), 0
        for published in before:
            for some in np.array_split(published, len(published) // _IDS_AT_A_TIME + 1):
                gone += int((~now.locate(some)[1] & (some != NO_ID)).sum())
        return gone

    def store(
        self,
        ids: np.ndarray,
        scope: Scope,
        spec_digest: bytes,
        earlier: Callable[[np.ndarray], np.ndarray],
    ) -> dict[str, str]:
        """Write the ids of the scope's partitions, and return the name that each has them under."""

        def encoded(span: range) -> bytes:
            own = sorted_ids(ids[span.start : span.stop])
            return own.tobytes() + sorted_ids(earlier(own)).tobytes()

        parts = ((p, encoded(span)) for p, span in scope.spans.items() if p != WHOLE)
        names = dict(map_at(self._published.folder, lambda part: self._write(*part), parts))
        if not scope.untouched:
            with self._published.ids.replacing() as file:
                file.write(spec_digest)
                if WHOLE in scope.spans:
                    file.write(sorted_ids(ids).data)
            if WHOLE in scope.spans and len(earlier_ids := earlier(ids)):
                self._published.earlier_ids.write_bytes(earlier_ids.tobytes())
            else:
                self._published.earlier_ids.delete()
        return names

    def tidy(self) -> None:
        """Index these partitions, and delete the ids of any others. The folder must be locked."""
        self._index.update(self._names.values(), self._read)
        folder, used = self._published.partition_ids, map(self._file, self._names.values())
        each_at(folder, Location.delete, folder.files().keys() - used)

    def _like(self, ids: np.ndarray, partitions: Collection[str]) -> Entries:
        if not (names := {self._names[p] for p in partitions if p != WHOLE}):
            return Entries.joined([])
        return self._index.like(ids).of(names)

    def _read(self, name: str) -> np.ndarray:
        return _ids_in(self._file(name))  # see `missing`

    def _write(self, partition: str, data: bytes) -> tuple[str, str]:
        """Store a partition's ids. Returns it, with the name that they have."""
        name = sha256(partition.encode() + data).hexdigest()[:24]
        if name != self._names.get(partition) or not self._file(name).is_file():
            self._file(name).write_bytes(data)
        return partition, name

    def _file(self, name: str) -> Location:
        return self._published.partition_ids / f"{name}.ids"


def _unpartitioned(published: PublishedFiles) -> np.ndarray:
    return _ids_in(published.ids, _HEADER_BYTES)


def _ids_in(file: Location, offset: int = 0) -> np.ndarray:
    try:
        return np.frombuffer(file.read_bytes(), ID, offset=offset)
    except FileNotFoundError:
        return np.empty(0, ID)
