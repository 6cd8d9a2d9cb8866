"""The partitions that a run works on, and the reading of just their rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa

from rowcall.engine.partitions.manifest import InputNote, Manifest, PartitionNote
from rowcall.engine.partitions.names import check_count, check_letter_case, partitions_of
from rowcall.inputs import Listing, Source
from rowcall.storage.published import WHOLE


@dataclass(frozen=True)
class Scope:
    """The rows that a run reads, grouped by partition, and the partitions that it leaves alone."""

    source: Source
    spans: dict[str, range]  # each partition's rows in `source`, in the order of their names
    untouched: dict[str, PartitionNote]
    inputs: dict[str, InputNote]  # every file of the input, read or not

    @property
    def untouched_rows(self) -> int:
        return sum(note.summary.rows for note in self.untouched.values())

    def repeated(self, times: int) -> Scope:
        """The scope with each row this many times in a row."""
        spans = {p: range(span.start * times, span.stop * times) for p, span in self.spans.items()}
        return replace(self, source=self.source.repeated(times), spans=spans)


def whole_scope(listing: Listing, by: Sequence[str]) -> Scope:
    """The scope of the whole input."""
    return _ReadFiles(listing, by, listing.versions.keys(), None).scope({}, {})


def changed_scope(
    listing: Listing, by: Sequence[str], manifest: Manifest, also: Collection[str]
) -> Scope:
    """Read the partitions whose files have changed since the manifest, and those in `also`."""
    versions, before = listing.versions, manifest.inputs
    same = {
        name: before[name]
        for name, version in versions.items()
        if version is not None and name in before and before[name].version == version
    }
    changed = versions.keys() - same.keys()
    wanted = {*also, *(p for name in before.keys() - same.keys() for p in before[name].partitions)}
    if changed:
        wanted.add(WHOLE)

    def needed_files() -> set[str]:
        return changed | {name for name, n in same.items() if not wanted.isdisjoint(n.partitions)}

    if wanted >= manifest.partitions.keys():
        return whole_scope(listing, by)
    read = _ReadFiles(listing, by, needed_files(), manifest.input_schema)
    wanted.update(partition for name in changed for partition in read.inputs[name].partitions)
    if needed_files() != read.inputs.keys():  # a new row belongs to a partition with other files
        read = _ReadFiles(listing, by, needed_files(), manifest.input_schema)
    # All files of the results must have one schema.
    if not read.source.schema.equals(manifest.input_schema, check_metadata=True):
        return whole_scope(listing, by)
    return read.scope({p: n for p, n in manifest.partitions.items() if p not in wanted}, same)


class _ReadFiles:
    """Some files of the input, and the partition of each of their rows."""

    def __init__(
        self, listing: Listing, by: Sequence[str], names: Collection[str], known: pa.Schema | None
    ) -> None:
        self.source = source = Source(listing, names, known)
        self._names, self._of_rows = partitions_of(source, by)
        edges = pairwise(accumulate(source.file_rows.values(), initial=0))
        self.inputs = {}
        for name, (start, stop) in zip(source.file_rows, edges, strict=True):
            own = [self._names[n] for n in np.unique(self._of_rows[start:stop])] if by else [WHOLE]
            self.inputs[name] = InputNote(listing.versions[name], own, source.left_out.get(name, 0))

    def scope(self, untouched: dict[str, PartitionNote], unread: dict[str, InputNote]) -> Scope:
        """The scope of the rows that are in none of the `untouched` partitions."""
        wanted = np.array([name not in untouched for name in self._names], bool)
        names = [name for name in self._names if name not in untouched]
        check_count(len(names) + len(untouched))
        check_letter_case([*names, *untouched])
        sizes = np.bincount(self._of_rows, minlength=len(self._names))[wanted].tolist()
        edges = pairwise(accumulate(sizes, initial=0))
        spans = {name: range(*edge) for name, edge in zip(names, edges, strict=True)}
        if not spans and not untouched:  # a table with no rows still has a file, for its columns
            spans = {WHOLE: range(0)}
        source = self.source.grouped(np.where(wanted[self._of_rows], self._of_rows, -1))
        return Scope(source, spans, untouched, unread | self.inputs)
