"""The pages of a document's text. As in the output of pdftotext, each ends with a form feed."""

from __future__ import annotations

import re
from bisect import bisect_left

PAGE_END = "\f"
# Marks a column whose texts may have pages. It stays on the column in a job's results.
PAGED = {b"rowcall": b"pages"}


class Pages:
    """Tells the page of any character of a text."""

    def __init__(self, text: str) -> None:
        paged = text.endswith(PAGE_END)
        self._ends = [end.start() for end in re.finditer(PAGE_END, text)] if paged else []

    def number_at(self, offset: int) -> int | None:
        """The page of the character at `offset`, from 1. None if the text has no pages."""
        return bisect_left(self._ends, offset) + 1 if self._ends else None
