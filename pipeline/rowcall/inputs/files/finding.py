"""Which files an input stands for, and the format of each."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple
from urllib.parse import unquote

from rowcall.errors import JobError
from rowcall.inputs.column_names import folded
from rowcall.inputs.files.lakes import refuse_table_around, refuse_tables_below
from rowcall.inputs.files.walk import DirectoryEntry, entry_of, is_bookkeeping, walk
from rowcall.inputs.formats import DOCUMENTS, FORMATS
from rowcall.storage.layout import LedgerPaths, OutputPaths
from rowcall.storage.location import Location

FILE_COLUMNS = ("path", "name")
_FORMAT_BY_SUFFIX = {suffix: format for format, each in FORMATS.items() for suffix in each.suffixes}
_CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}
_MEDIA_SUFFIXES = {"png", "jpg", "jpeg", "gif", "webp", "bmp", "tif", "tiff", "heic", "avif", "pdf"}
_DOCUMENT_SUFFIXES = _MEDIA_SUFFIXES | {"txt", "md", "html", "htm", "docx"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class InputFile(NamedTuple):
    """One file of an input, with its format, compression and partition columns."""

    location: Location
    entry: DirectoryEntry
    format: str
    codec: str | None
    partitions: Mapping[str, str | None]  # the columns that folders like `day=2027-01-02` stand for


class FoundFiles(NamedTuple):
    """The files of an input, in the order in which they are read."""

    folder: Location
    files: list[InputFile]
    chained: bool = False  # whether the files are another job's results


def find_files(
    where: Location,
    output: Location,
    chosen: str | None,
    wanted: Collection[str],
    leaving_out: Sequence[Location] = (),
) -> FoundFiles:
    """List the files that a path, folder or glob stands for. `chosen` is `read.format`."""
    info = where.info()
    if info.is_file:
        folder = Location(where.url.rpartition("/")[0])
        file = _file(folder, entry_of(where.name, where, info))
        format = chosen or ("csv" if _suffix(file.entry.name) == "txt" else _guess_format([file]))
        return FoundFiles(folder, [file._replace(format=format)])
    if not where.is_folder():
        fixed = re.split(r"[*?\[]", where.url)[0].rpartition("/")[0]
        folder = Location(fixed or "/")
        found = _files(folder, where.url[len(fixed) + 1 :].split("/"), output, leaving_out)
        if chosen:
            files = [file._replace(format=chosen) for file in found]
        else:
            files = _tables_among(found, wanted) or _in_format(_guess_format(found), found)
        return FoundFiles(folder, _without_duplicates(files))
    if results := results_in(where):
        return FoundFiles(where, results, chained=True)
    if where != output and LedgerPaths(where).root.is_folder():
        raise JobError(f"{where} has no results yet. Run the job that writes it first.", "input")
    found = _files(where, ["**", "*"], output, leaving_out)
    files = _in_format(chosen, found) if chosen else _of_one_format(found, wanted)
    return FoundFiles(where, _without_duplicates(files))


def results_in(folder: Location) -> list[InputFile]:
    """The files of a job's results, if the folder is its output."""
    paths = OutputPaths(folder)
    if not paths.summary_file.is_file():
        return []
    results = paths.results
    if (info := results.file.info()).is_file:
        infos = {results.file: info}
    else:
        infos = {results.file_of(name): info for name, info in results.partition_infos().items()}
    start = len((folder / "").url)
    # The files themselves have the exact values of the columns that their folders name.
    return [
        InputFile(file, entry_of(file.url[start:], file, info), "parquet", None, {})
        for file, info in infos.items()
    ]


def _of_one_format(found: list[InputFile], wanted: Collection[str]) -> list[InputFile]:
    tables = _tables_among(found, wanted)
    if len(formats := sorted({file.format for file in tables})) > 1:
        raise _mixed_formats(formats)
    return tables or (_in_format(DOCUMENTS, found) if _guess_format(found) == DOCUMENTS else [])


def _tables_among(found: list[InputFile], wanted: Collection[str]) -> list[InputFile]:
    """The tables, unless the job may as well be about the images that lie beside them."""
    tables = [
        file for file in found if file.format != DOCUMENTS and not is_bookkeeping(file.entry.name)
    ]
    about_files = set(map(folded, wanted)) <= set(FILE_COLUMNS)
    if (
        tables
        and about_files
        and any(_suffix(file.entry.name) in _MEDIA_SUFFIXES for file in found)
    ):
        raise _mixed_formats([tables[0].format, DOCUMENTS])
    return tables


def _mixed_formats(formats: Sequence[str]) -> JobError:
    return JobError(
        f"It holds several kinds of file. Set `read.format` to {' or '.join(formats)}, "
        "or name the files with a glob.",
        "input",
    )


def _guess_format(found: list[InputFile]) -> str:
    if found and found[0].format != DOCUMENTS:
        return found[0].format
    # Some warehouses write Parquet files that have no suffix.
    return (
        DOCUMENTS
        if any(_suffix(file.entry.name) in _DOCUMENT_SUFFIXES for file in found)
        else "parquet"
    )


def _in_format(format: str, found: list[InputFile]) -> list[InputFile]:
    """The files of that format, or else those whose names tell none."""
    if format != DOCUMENTS:
        found = [file for file in found if not is_bookkeeping(file.entry.name)]
    named = [file for file in found if file.format == format]
    return named or [file._replace(format=format) for file in found if file.format == DOCUMENTS]


def _without_duplicates(files: list[InputFile]) -> list[InputFile]:
    """Keep each file once, under the path with the fewest links."""
    chosen: dict[Location, InputFile] = {}
    for file in sorted(files, key=lambda file: file.entry.links):
        chosen.setdefault(file.entry.real, file)
    return [file for file in files if chosen[file.entry.real] is file]


def _files(
    folder: Location, pattern: Sequence[str], output: Location, leaving_out: Sequence[Location]
) -> list[InputFile]:
    refuse_table_around(folder)
    entries = walk(folder, pattern, output)
    refuse_tables_below(folder, (entry.name for entry in entries))
    files = [_file(folder, entry) for entry in entries]
    for own in leaving_out:
        files = [file for file in files if not own.holds(file.location)]
    return files


def _file(folder: Location, entry: DirectoryEntry) -> InputFile:
    codec = _CODECS.get(entry.name.rpartition(".")[2].lower())
    format = _FORMAT_BY_SUFFIX.get(_suffix(entry.name), DOCUMENTS)
    partitions = _partitions(folder.url, entry.name.rpartition("/")[0])
    return InputFile(folder / entry.name, entry, format, codec, partitions)


@lru_cache(maxsize=64)  # a folder may have very many files, which come one after another
def _partitions(folder: str, below: str) -> Mapping[str, str | None]:
    # The input may itself be a partition, or lie in one.
    above = list(takewhile(lambda part: "=" in part, reversed(folder.split("/"))))
    pairs = (part.partition("=") for part in [*reversed(above), *below.split("/")])
    return {
        unquote(key): None if value == _HIVE_NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def _suffix(name: str) -> str:
    """A name's suffix, before that of its compression."""
    stem, _, last = name.lower().rpartition(".")
    return stem.rpartition(".")[2] if last in _CODECS else last
