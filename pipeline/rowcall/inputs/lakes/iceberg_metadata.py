"""Find an Iceberg table's current metadata in its folder, since there is no catalog to ask."""

from __future__ import annotations

import gzip
import re

from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil

from rowcall.inputs.errors import Unreadable
from rowcall.inputs.files.lakes import ICEBERG_METADATA
from rowcall.storage.location import Location

# A catalog names them 00007-UUID.metadata.json, and Hadoop's tables v7.metadata.json.
_NUMBER = re.compile(r"v(\d+)\.|(\d+)-\w{8}-")


def read_metadata(file: Location) -> TableMetadata:
    data = file.read_bytes()
    return TableMetadataUtil.parse_raw(
        (gzip.decompress(data) if ".gz" in file.name else data).decode()
    )


def latest_metadata(root: Location) -> TableMetadata:
    """The metadata with the highest number. Raises Unreadable if another may be the current."""
    infos = {
        file: info
        for file, info in (root / "metadata").files().items()
        if ICEBERG_METADATA.search(file.name)
    }
    numbers = {file: _number(file) for file in infos}
    latest = max(numbers, key=numbers.__getitem__)
    metadata = read_metadata(latest)
    for other in sorted(infos.keys() - {latest}):
        # A commit that lost a race leaves an equal number. A table that was dropped and made again
        # in the same folder starts from 0, below the files of the old one.
        is_rival = numbers[other] == numbers[latest]
        if not is_rival and infos[other].mtime_ns >= infos[latest].mtime_ns:
            later = read_metadata(other)
            is_rival = later.last_updated_ms > metadata.last_updated_ms and (
                later.table_uuid != metadata.table_uuid or numbers[other] < 0
            )
        if is_rival:
            raise Unreadable(
                f"Only this Iceberg table's catalog can tell whether {latest.name} or {other.name} "
                "is its current metadata. Give the path of the current file as `input`."
            )
    return metadata


def _number(file: Location) -> int:
    found = _NUMBER.match(file.name)
    return int(found[1] or found[2]) if found else -1
