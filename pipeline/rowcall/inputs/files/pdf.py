"""A PDF's text layer and its number of pages, read with PDFium."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from rowcall.inputs.errors import Unreadable
from rowcall.inputs.files.pages import PAGE_END

_PDFIUM_LOCK = threading.Lock()  # it may be in one thread at a time, even for two documents
_LINE_END_HYPHEN = "\ufffe"  # PDFium's mark for a hyphen together with the line break after it
_USE_ATTACH = (
    "To send the file itself, set `attach: path` and do not use `text`. Or add a text layer by OCR."
)


class _BadPdf(Exception):
    """A PDF that cannot be read. Its message follows the words "the PDF is"."""


def count_pages(data: bytes) -> int:
    """How many pages the PDF has. Raises ValueError, whose message is a clause."""
    try:
        with _opened(data) as document:
            return len(document)
    except _BadPdf as error:
        raise ValueError(f"the PDF is {error}") from error


def pdf_text(data: bytes) -> str:
    """The text of all pages, each followed by PAGE_END. Raises Unreadable."""
    try:
        with _opened(data) as document:
            pages = [_page_text(page) for page in document]
    except _BadPdf as error:
        raise Unreadable(f"The PDF is {error}.") from error
    written, scanned = sum(map(bool, pages)), pages.count(None)
    if not written:
        raise Unreadable(f"The PDF has no text layer, as with a scan. {_USE_ATTACH}")
    if scanned > written:  # such as a scan behind a typed cover, whose text would pass for all
        raise Unreadable(f"{scanned} of its {len(pages)} pages have no text layer. {_USE_ATTACH}")
    return "".join(f"{text or ''}\n{PAGE_END}" for text in pages)


@contextmanager
def _opened(data: bytes) -> Iterator[Any]:
    import pypdfium2 as pdfium

    try:
        with _PDFIUM_LOCK, closing(pdfium.PdfDocument(data)) as document:
            yield document
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise _BadPdf("encrypted. Save a copy without a password") from error
        raise _BadPdf("damaged. Fetch or export it again") from error


def _page_text(page: Any) -> str | None:
    """A page's text: empty for a blank page, and None for one that has only images."""
    from pypdfium2.raw import FPDF_PAGEOBJ_IMAGE

    with closing(page), closing(page.get_textpage()) as layer:
        text: str = layer.get_text_range().strip()
        if not text and any(page.get_objects([FPDF_PAGEOBJ_IMAGE])):
            return None
    return text.replace("\r\n", "\n").replace(_LINE_END_HYPHEN, "-\n").replace(PAGE_END, "\n")
