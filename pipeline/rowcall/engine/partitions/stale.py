"""Find the published partitions that are out of date though their input is unchanged."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from rowcall.engine.output.files import PublishedFiles
from rowcall.engine.partitions.ids import PublishedIds
from rowcall.engine.partitions.manifest import Manifest
from rowcall.storage import ID
from rowcall.storage.merge import merged_from
from rowcall.storage.overlap import map_at

_IDS_AT_A_TIME = 1 << 20


def stale_partitions(
    published: PublishedFiles, manifest: Manifest, under_way: Iterable[np.ndarray]
) -> set[str]:
    """The partitions whose published files were changed, or whose rows have new records.

    `under_way` are the ids in outstanding work, such as open batches. The folder must be locked.
    """
    ledger, ids = published.ledger, PublishedIds(published, manifest)
    if manifest.code != ledger.code or not published.ids.is_file() or ids.missing():
        return set(manifest.partitions)
    segments = ledger.segment_versions()
    new = [segments[name] for name in segments.keys() - manifest.segments]
    gone = {name.partition(" ")[0] for name in manifest.segments if name not in segments}
    # A segment that is gone without having been merged may have taken records with it.
    if gone and gone.difference(*map_at(ledger.output, merged_from, new)):
        return set(manifest.partitions)
    ids.tidy()
    versions = {published.path_of(file): v for file, v in published.table_versions().items()}
    stale = {
        partition
        for partition, note in manifest.partitions.items()
        if any(versions.get(path) != file.version for path, file in note.files.items())
    }
    for some in _in_chunks(chain(under_way, map_at(ledger.output, ledger.ids_in, new))):
        stale |= ids.holding(some)
    return stale


def _in_chunks(parts: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    held = np.empty(0, ID)
    for part in parts:
        if len(held := np.concatenate([held, part])) >= _IDS_AT_A_TIME:
            yield held
            held = np.empty(0, ID)
    if len(held):
        yield held
