"""Open an input file as bytes or as text, compressed or not."""

from __future__ import annotations

import io
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from rowcall.storage.inputs.reading import MAX_ROW_BYTES, RowTooLong

BLOCK_CHARS = 2 << 20  # how much text is parsed at a time


def open_text(raw: pa.NativeFile, codec: str | None, encoding: str, *, by_line: bool) -> IO[str]:
    """Line ends are left as they are, since those inside quotes belong to a cell."""
    stream = pa.CompressedInputStream(raw, codec) if codec else raw
    blocks = _Blocks(stream, MAX_ROW_BYTES if by_line else math.inf)
    text = io.TextIOWrapper(blocks, encoding, newline="")
    text._CHUNK_SIZE = 1 << 20  # type: ignore[attr-defined]  # each read may be a request to S3
    return text


def first_lines(text: IO[str], count: int) -> list[str]:
    """Without the byte-order mark."""
    lines = [text.readline().removeprefix("\ufeff")]
    while len(lines) < count and (line := text.readline()):
        lines.append(line)
    return lines


@contextmanager
def seekable(raw: pa.NativeFile, codec: str | None) -> Iterator[Any]:
    if codec is None:
        yield raw
        return
    with tempfile.TemporaryFile() as plain:
        shutil.copyfileobj(pa.CompressedInputStream(raw, codec), plain)
        plain.seek(0)
        yield plain


class _Blocks(io.BufferedIOBase):
    """Refuses an endless line before it fills the memory."""

    name = "input"

    def __init__(self, stream: pa.NativeFile, max_line_bytes: float) -> None:
        self._stream, self._max_line_bytes, self._line_bytes = stream, max_line_bytes, 0

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        data: bytes = self._stream.read(size)
        self._line_bytes = 0 if b"\n" in data or b"\r" in data else self._line_bytes + len(data)
        if self._line_bytes > self._max_line_bytes:
            raise RowTooLong
        return data
