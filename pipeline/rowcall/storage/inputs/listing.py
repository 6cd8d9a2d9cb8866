"""Which files an input stands for, and the format of each."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple
from urllib.parse import unquote

import pyarrow.fs as pafs

from rowcall.errors import JobError
from rowcall.storage.inputs.headers import folded
from rowcall.storage.inputs.reading import Format
from rowcall.storage.ledger import Ledger
from rowcall.storage.location import Location

FILE_COLUMNS = ("path", "name")
_TABLES: dict[Format, str] = {
    "parquet": "parquet parq pq",
    "arrow": "arrow arrows feather ipc",
    "csv": "csv tsv tab",
    "jsonl": "jsonl ndjson",
    "json": "json",
    "excel": "xlsx xlsm xlsb xls ods",
}
_FORMATS = {suffix: kind for kind, suffixes in _TABLES.items() for suffix in suffixes.split()}
_CODECS = {"gz": "gzip", "gzip": "gzip", "zst": "zstd", "zstd": "zstd"}
_MEDIA = {"png", "jpg", "jpeg", "gif", "webp", "bmp", "tif", "tiff", "heic", "avif", "pdf"}
_DOCUMENTS = _MEDIA | {"txt", "md", "html", "htm", "docx"}
# What systems, editors and Office leave in a folder, and the job file itself.
_LITTER = re.compile(r"(^|/)(\.|~\$|__MACOSX/|Thumbs\.db$|desktop\.ini$)|\.ya?ml$")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class File(NamedTuple):
    location: Location
    name: str  # its path below the input's folder
    size: int
    changed_ns: int
    format: Format
    codec: str | None

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that folders named like `day=2027-01-02` stand for."""
        pairs = (folder.partition("=") for folder in self.name.split("/")[:-1])
        return {
            unquote(key): None if value == _HIVE_NULL else unquote(value)
            for key, equals, value in pairs
            if key and equals
        }


class Listing(NamedTuple):
    folder: Location
    files: list[File]
    chained: bool = False  # whether the one file is another job's results


def list_input(
    where: Location, output: Location, chosen: Format | None, wanted: Collection[str]
) -> Listing:
    info = where.info()
    if info.is_file:
        file = _file(where, where.name, info)
        kind = chosen or ("csv" if _suffix(file.name) == "txt" else _guess([file]))
        return Listing(Location(where.url.rpartition("/")[0]), [file._replace(format=kind)])
    if info.type != pafs.FileType.Directory:
        fixed = re.split(r"[*?\[]", where.url)[0].rpartition("/")[0]
        folder = Location(fixed or "/")
        found = _walk(folder, where.url[len(fixed) + 1 :].split("/"), output)
        if chosen:
            return Listing(folder, [file._replace(format=chosen) for file in found])
        return Listing(folder, _pick(found, wanted) or _as(_guess(found), found))
    results = where / "results.parquet"
    if (where / "summary.json").exists() and results.exists():
        return Listing(where, [_file(results, results.name, results.info())], chained=True)
    if where != output and Ledger(where).root.exists():
        raise JobError(f"{where} has no results yet. Run the job that writes it first.", "input")
    found = _walk(where, ["**", "*"], output)
    return Listing(where, _as(chosen, found) if chosen else _of_one_format(found, wanted))


def _of_one_format(found: list[File], wanted: Collection[str]) -> list[File]:
    tables = _pick(found, wanted)
    if len(kinds := sorted({file.format for file in tables})) > 1:
        raise _mixed(kinds)
    return tables or (_as("files", found) if _guess(found) == "files" else [])


def _pick(found: list[File], wanted: Collection[str]) -> list[File]:
    """The tables, unless the job may as well be about the images that lie beside them."""
    tables = [file for file in found if file.format != "files" and not _is_note(file)]
    about_files = set(map(folded, wanted)) <= set(FILE_COLUMNS)
    if tables and about_files and any(_suffix(file.name) in _MEDIA for file in found):
        raise _mixed([tables[0].format, "files"])
    return tables


def _mixed(kinds: Sequence[str]) -> JobError:
    return JobError(
        f"It holds several kinds of file. Set `read.format` to {' or '.join(kinds)}, "
        "or name the files with a glob.",
        "input",
    )


def _guess(found: list[File]) -> Format:
    if found and found[0].format != "files":
        return found[0].format
    # Some warehouses write Parquet files that have no suffix.
    return "files" if any(_suffix(file.name) in _DOCUMENTS for file in found) else "parquet"


def _as(kind: Format, found: list[File]) -> list[File]:
    """The files of that format, or else those whose names tell none."""
    if kind != "files":
        found = [file for file in found if not _is_note(file)]
    named = [file for file in found if file.format == kind]
    return named or [file._replace(format=kind) for file in found if file.format == "files"]


def _is_note(file: File) -> bool:
    """Tools that write datasets keep their own notes under names such as `_SUCCESS`."""
    return any(part.startswith("_") and "=" not in part for part in file.name.split("/"))


def _walk(folder: Location, pattern: Sequence[str], output: Location) -> list[File]:
    files, start = [], len((folder / "").url)
    # An output folder inside the input must not feed the next run its own results.
    output_inside = not output.holds(folder) and folder.holds(output)
    for location, info in folder.files(recursive=len(pattern) > 1 or "**" in pattern).items():
        name = location.url[start:]
        ours = output_inside and output.holds(location)
        if _matches(name.split("/"), pattern) and not _LITTER.search(name) and not ours:
            files.append(_file(location, name, info))
    return files


def _matches(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    if not parts or not pattern:
        return not parts and list(pattern) in ([], ["**"])
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _file(location: Location, name: str, info: pafs.FileInfo) -> File:
    codec = _CODECS.get(name.rpartition(".")[2].lower())
    kind = _FORMATS.get(_suffix(name), "files")
    return File(location, name, info.size, info.mtime_ns, kind, codec)


def _suffix(name: str) -> str:
    """Without that of the compression."""
    stem, _, last = name.lower().rpartition(".")
    return stem.rpartition(".")[2] if last in _CODECS else last
