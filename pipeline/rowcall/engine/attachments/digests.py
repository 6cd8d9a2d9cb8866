"""Remember each file's digest, so that an unchanged file is not read again to plan a run."""

from __future__ import annotations

from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import numpy as np

from rowcall.storage import ID, ID_BYTES, Location
from rowcall.storage.file_info import FileInfo
from rowcall.storage.versions import settled_version

MAX_FILE_BYTES = 64 << 20
_ENTRY = np.dtype([("stamp", ID), ("digest", f"V{ID_BYTES}")])


def digest_of(data: bytes) -> str:
    return sha256(data).digest()[:ID_BYTES].hex()


def require_size(size: int) -> None:
    if not 0 < size <= MAX_FILE_BYTES:
        raise ValueError(f"it is over {MAX_FILE_BYTES >> 20} MiB" if size else "it is empty")


def stamp_of(file: Location, info: FileInfo) -> bytes | None:
    """A hash of which file this is and of its version. None if a change might leave it as it is."""
    version = settled_version(info) if info.is_file else "missing"
    return None if version is None else sha256(f"{version} {file}".encode()).digest()[:ID_BYTES]


class Digests:
    """A cache of files' digests, by a stamp that changes when the file does."""

    def __init__(self, path: Path) -> None:
        self._path = path
        stored = path.read_bytes() if path.exists() else b""
        whole = len(stored) // _ENTRY.itemsize
        entries = np.frombuffer(stored, _ENTRY, whole)
        order = np.argsort(entries["stamp"])
        self._stamps, self._digests = entries["stamp"][order], entries["digest"][order]
        self._fresh: dict[bytes, str] = {}

    def of(self, file: Location, info: FileInfo, stamp: bytes | None) -> str:
        """Raises OSError or ValueError if the file cannot be attached."""
        if not info.is_file:
            raise ValueError("there is no such file")
        require_size(info.size)
        if stamp is None:
            return digest_of(file.read_bytes())
        place, end = (np.searchsorted(self._stamps, stamp, side) for side in ("left", "right"))
        if end > place:
            return bytes(self._digests[place]).hex()
        if stamp not in self._fresh:
            self._fresh[stamp] = digest_of(file.read_bytes())
        return self._fresh[stamp]

    def save(self) -> None:
        entries = b"".join(stamp + bytes.fromhex(digest) for stamp, digest in self._fresh.items())
        self._fresh = {}
        with suppress(OSError), self._path.open("ab") as file:  # losing it costs only time
            file.truncate(file.tell() - file.tell() % _ENTRY.itemsize)  # a crash may tear an entry
            file.write(entries)
