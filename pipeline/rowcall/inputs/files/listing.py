"""An input that is a file, a folder or a glob."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import cached_property
from hashlib import sha256

from rowcall.errors import JobError
from rowcall.inputs.errors import read_errors
from rowcall.inputs.files.finding import find_files
from rowcall.inputs.files.load import load
from rowcall.inputs.formats import DOCUMENTS
from rowcall.inputs.listing import Loaded
from rowcall.inputs.settings import ReadSettings
from rowcall.storage.location import Location


class FileListing:
    """A `Listing` of the files that a path stands for."""

    def __init__(
        self,
        where: Location,
        output: Location,
        settings: ReadSettings,
        wanted: Sequence[str],
        leaving_out: Sequence[Location] = (),
    ) -> None:
        self.where, self._output, self._settings, self._wanted = where, output, settings, wanted
        self._leaving_out = leaving_out
        with read_errors(where):
            self._found = found = find_files(where, output, settings.format, wanted, leaving_out)
        if not found.files:
            raise JobError(
                f"No table or document found at {where}. Check the path, or set `read.format`.",
                "input",
            )
        self.files_folder = found.folder if found.files[0].format == DOCUMENTS else None
        self._documents: Loaded | None = None  # kept, since their parts keep the files' text

    @cached_property
    def versions(self) -> dict[str, str | None]:
        each = {file.entry.name: file.entry.version for file in self._found.files}
        if not self.files_folder:
            return each
        # Documents are rows of one table, and there may be millions.
        together = sha256(repr(each).encode()).hexdigest()
        return {DOCUMENTS: None if None in each.values() else together}

    def load(self, names: Collection[str]) -> Loaded:
        if not names:
            return Loaded([], {})
        if self.files_folder:
            self._documents = self._documents or load(self._found, self._settings, self._wanted)
            return self._documents
        files = [file for file in self._found.files if file.entry.name in names]
        return load(self._found._replace(files=files), self._settings, self._wanted)

    def reads(self, file: Location) -> bool:
        listed = any(file == each.location for each in self._found.files)
        return listed or self.where == Location(file.url.rpartition("/")[0])

    def again(self) -> FileListing:
        return FileListing(
            self.where, self._output, self._settings, self._wanted, self._leaving_out
        )
