"""Open each file of an input with the reader for its format."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rowcall.storage.inputs.cells import ROW_FAULT, check_size, without_views
from rowcall.storage.inputs.delimited import read_delimited
from rowcall.storage.inputs.headers import Speller, folded
from rowcall.storage.inputs.listing import FILE_COLUMNS, File, Listing
from rowcall.storage.inputs.margins import without_margins
from rowcall.storage.inputs.objects import read_json, read_json_lines
from rowcall.storage.inputs.parts import AnsweredPart, ParquetPart, Part, Scratch, with_partitions
from rowcall.storage.inputs.reading import Empty, Reading, Unreadable, blaming
from rowcall.storage.inputs.streams import open_text, seekable
from rowcall.storage.inputs.workbook import read_workbook
from rowcall.storage.tables import row_bytes, rows_per_chunk

_TEXT_READERS = {"csv": read_delimited, "jsonl": read_json_lines, "json": read_json}
_SHEETS = ("csv", "excel")
_SMALL_PARQUET_BYTES = 64 << 10  # reading the footer alone would fetch as much
_SMALL_BYTES = 1 << 20
_FETCHES_IN_FLIGHT = 32
_BROKEN_ROWS_FORGIVEN = 1000  # before the end of the file, while they outnumber the others


_Opener = Callable[[], pa.NativeFile | pq.ParquetFile]


def load(listing: Listing, reading: Reading, wanted: Sequence[str]) -> list[Part]:
    files, spell, scratch = listing.files, Speller(wanted), Scratch()
    if listing.chained:
        with blaming(files[0].location, "parquet"):
            results = ParquetPart(files[0], files[0].location.open_parquet(), spell)
        if {"_index", "_status"} <= set(results.schema.names):
            return [AnsweredPart(results, wanted)]
    elif files[0].format == "files":
        columns = [[file.location.url for file in files], [file.name for file in files]]
        scratch.add_table(pa.table(columns, names=spell(FILE_COLUMNS)))
        return scratch.finish()
    for file, opener in zip(files, _openers(files), strict=True):
        with blaming(file.location, file.format), opener() as opened:
            if isinstance(opened, pq.ParquetFile):
                scratch.add_part(ParquetPart(file, opened, spell))
                continue
            in_folders = set(map(folded, file.partitions))
            in_file = [name for name in wanted if folded(name) not in in_folders]
            tables = _mostly_whole(_tables(file, opened, reading, in_file), file)
            for table in without_margins(tables, reading) if file.format in _SHEETS else tables:
                scratch.add_table(with_partitions(_respelt(table, file, spell), file, spell))
    with blaming(files[-1].location):
        return scratch.finish()


def _openers(files: list[File]) -> Iterator[_Opener]:
    """Files in a store are fetched ahead, since each takes a round trip or two."""
    if not files[0].location.remote:
        yield from (partial(_open, file) for file in files)
        return
    with ThreadPoolExecutor(_FETCHES_IN_FLIGHT) as pool:
        ahead: deque[_Opener] = deque()
        for file in files:
            ahead.append(pool.submit(_open, file).result)
            if len(ahead) > 2 * _FETCHES_IN_FLIGHT:
                yield ahead.popleft()
        yield from ahead


def _open(file: File) -> pa.NativeFile | pq.ParquetFile:
    if not file.size:
        raise Empty
    if file.format == "parquet" and not file.codec and file.size > _SMALL_PARQUET_BYTES:
        return file.location.open_parquet()
    if file.size <= _SMALL_BYTES:
        return pa.BufferReader(file.location.read_bytes())
    return file.location.open()


def _tables(
    file: File, raw: pa.NativeFile, reading: Reading, wanted: Sequence[str]
) -> Iterator[pa.Table]:
    if read := _TEXT_READERS.get(file.format):
        text = open_text(raw, file.codec, reading.encoding, by_line=file.format != "json")
        yield from read(text, reading, wanted)
        return
    with seekable(raw, file.codec) as plain:
        if file.format == "excel":
            yield from read_workbook(plain, reading, wanted)
        else:
            yield from _read_arrow(plain) if file.format == "arrow" else _read_parquet(plain)


def _read_parquet(plain: IO[bytes]) -> Iterator[pa.Table]:
    file = pq.ParquetFile(plain, pre_buffer=False)
    if not file.metadata.num_rows:
        yield file.schema_arrow.empty_table()
    for batch in file.iter_batches(rows_per_chunk(row_bytes(file), 8192), use_threads=False):
        yield pa.Table.from_batches([batch])


def _read_arrow(plain: IO[bytes]) -> Iterator[pa.Table]:
    """Arrow has two layouts under the same suffixes, and only one starts with its name."""
    has_footer = plain.read(6) == b"ARROW1"
    plain.seek(0)
    reader: Any = (pa.ipc.open_file if has_footer else pa.ipc.open_stream)(plain)
    batches = map(reader.get_batch, range(reader.num_record_batches)) if has_footer else reader
    check_size(reader.schema)
    schema = pa.schema(field.with_type(without_views(field.type)) for field in reader.schema)
    yield schema.empty_table()
    for batch in batches:
        batch.validate(full=True)
        rows = rows_per_chunk(batch.nbytes / max(len(batch), 1), 65_536)
        for start in range(0, len(batch), rows):
            yield pa.Table.from_batches([batch.slice(start, rows)]).cast(schema)


def _mostly_whole(tables: Iterator[pa.Table], file: File) -> Iterator[pa.Table]:
    """A broken row fails alone, but a file of them is being read in the wrong way."""
    rows, broken, first, has_columns = 0, 0, "", False
    for table in tables:
        rows, has_columns = rows + len(table), has_columns or table.num_columns > 0
        if (place := table.schema.get_field_index(ROW_FAULT)) >= 0:
            faults = table[place].drop_null()
            broken, first = broken + len(faults), first or faults[0].as_py()
            named = pc.binary_join_element_wise(file.name, table[place], ": ")
            table = table.set_column(place, ROW_FAULT, named)
            if broken > max(rows / 2, _BROKEN_ROWS_FORGIVEN):
                break
        yield table
    if broken > rows / 2:
        raise Unreadable(f"Most of its rows are broken. {first}")
    if not has_columns:
        raise Empty


def _respelt(table: pa.Table, file: File, spell: Speller) -> pa.Table:
    names = table.column_names
    if not names:
        return table
    trimmed = [name.strip() for name in names]
    if file.format not in _TEXT_READERS or len(set(trimmed)) < len(names):
        trimmed = names
    return table.rename_columns(spell(trimmed)).replace_schema_metadata()
