"""Find where quotes stand in a text, whatever the typesetting of either."""

import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

from rowcall.schema._search import starts_of

Span = tuple[int, int]  # in characters, as a slice takes them

_QUOTATION_MARKS = r"\p{Quotation_Mark}`\u00b4\u02bc\u2032\u2033"
_DASHES = r"\p{Dash}\u00ad"  # with the soft hyphen
# A letter with its accents or half-width voicing marks, or a character that has a plainer form.
_SPECIAL = regex.compile(
    r"(?s).[\p{M}\p{NFKC_QC=M}\uff9e\uff9f]{1,30}"
    rf"|[\p{{NFKC_QC=N}}\p{{Cf}}\u3001\u3002{_QUOTATION_MARKS}{_DASHES}]"
)
_QUOTATION_MARK = regex.compile(f"[{_QUOTATION_MARKS}]")
_DASH = regex.compile(f"[{_DASHES}]")
_INVISIBLE = regex.compile(r"\p{Cf}")
_IDEOGRAPHIC_STOPS = str.maketrans("\u3001\u3002", ",.")

# A letter or digit of a script that puts spaces between its words.
_SPACED = (
    r"[[\p{L}\p{M}\p{N}]--[\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]"
)
# White space and dashes, but for the commonest case, which is one space between two words.
_GAP = regex.compile(rf"(?V1)(?!(?<={_SPACED}) {_SPACED})[\s\-]+")
_BETWEEN_WORDS = regex.compile(rf"(?V1)(?<={_SPACED})\s+{_SPACED}")
_BETWEEN_LETTERS = regex.compile(r"(?<=^|[\p{L}\p{M}])[\s\-]+(\p{L}|\Z)")


def locate(quotes: Sequence[str], text: str) -> Iterator[Span | None]:
    """The span of each quote in the text, or None for one that is blank or is not there.

    The words and their letter case must be the same. White space, quotation marks, dashes, hyphens
    within a word, ligatures, character widths and the encoding of accents may differ.

    A quote that is given twice gets two places if the text has them: see `starts_of`.

    >>> list(locate(["indemnify", "we"], "We indem-\\nnify them."))
    [(3, 14), None]
    """
    exact: dict[Span, None] = {}
    for span in locate_exactly([quote.strip() for quote in quotes], text):
        if span is None or span in exact:  # a repeat may stand there once more, typeset otherwise
            break
        exact[span] = None
    if len(exact) == len(quotes):
        yield from exact
        return
    plain = _PlainText(text)
    for span in locate_exactly([_PlainText(quote.strip()).text for quote in quotes], plain.text):
        yield plain.original(span) if span else None


def locate_exactly(quotes: Sequence[str], text: str) -> Iterator[Span | None]:
    """As `locate`, for quotes that stand in the text letter for letter."""
    sought = ["" if _is_blank(quote) else quote for quote in quotes]
    for quote, start in zip(quotes, starts_of(sought, text), strict=True):
        yield None if start is None else (start, start + len(quote))


def _is_blank(quote: str) -> bool:
    # To let go of the GIL and wait for it again takes far longer than so short a search.
    return not _INVISIBLE.sub("", quote, concurrent=False).strip()


class _PlainText:
    """A text without its typesetting, which knows where each of its characters came from."""

    def __init__(self, text: str) -> None:
        self._source = text
        self._characters = _Rewrite(text, _SPECIAL, _plain_characters)
        self._gaps = _Rewrite(self._characters.text, _GAP, _plain_gap)
        self.text = self._gaps.text

    def original(self, span: Span) -> Span:
        start, end = self._characters.original(self._gaps.original(span))
        found = self._source[start:end]  # a dash at either end stands for the spaces around it too
        return end - len(found.lstrip()), start + len(found.rstrip())


def _plain_characters(match: regex.Match[str]) -> str:
    text = unicodedata.normalize("NFKC", _QUOTATION_MARK.sub("'", match[0]))
    return _INVISIBLE.sub("", _DASH.sub("-", text)).translate(_IDEOGRAPHIC_STOPS)


def _plain_gap(match: regex.Match[str]) -> str:
    text, start = match.string, match.start()
    if "-" in match[0]:
        # Nothing tells a word that was split at a line's end from one with a hyphen of its own.
        return "" if _BETWEEN_LETTERS.match(text, start) else "-"
    return " " if _BETWEEN_WORDS.match(text, start) else ""


class _Edit(NamedTuple):
    """A replacement: where it stands in the new text, and what it replaced in the original."""

    start: int
    end: int
    original: Span


class _Rewrite:
    """A text with each match of a pattern replaced, and the way back to the original's offsets."""

    def __init__(
        self, text: str, pattern: regex.Pattern[str], replace: Callable[[regex.Match[str]], str]
    ) -> None:
        self._edits = [_Edit(0, 0, (0, 0))]

        def edit(match: regex.Match[str]) -> str:
            replacement, last = replace(match), self._edits[-1]
            if len(replacement) != 1 or len(match[0]) != 1:
                start = last.end + match.start() - last.original[1]
                self._edits.append(_Edit(start, start + len(replacement), match.span()))
            return replacement

        self.text = pattern.sub(edit, text)

    def original(self, span: Span) -> Span:
        return self._origin(span[0])[0], self._origin(span[1] - 1)[1]

    def _origin(self, index: int) -> Span:
        """The span of the original that became the character at this index."""
        edit = self._edits[bisect_right(self._edits, index, key=lambda edit: edit.start) - 1]
        if index < edit.end:
            return edit.original
        start = edit.original[1] + index - edit.end
        return start, start + 1
