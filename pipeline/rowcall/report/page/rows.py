"""One row as plain data, which the macro `row_in_full` of views.html draws."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import orjson

from rowcall.job import Job
from rowcall.report.commands import Commands
from rowcall.report.terminal import KEY_CHARS, one_line
from rowcall.schema import QuotePlace


class TextPiece(NamedTuple):
    """A stretch of a text, which the answer may quote."""

    text: str
    quoted: bool = False


@dataclass(frozen=True)
class Passage:
    """A named text: a cell of the input, the prompt or the reply."""

    name: str
    spans: list[TextPiece]
    left_out: int = 0  # characters at its end

    @classmethod
    def of(
        cls, name: str, text: str, quotes: Iterable[QuotePlace] = (), max_chars: int | None = None
    ) -> Passage:
        """Divide a text at its quotes, which may overlap."""
        shown, spans, done = text[:max_chars], [], 0
        for quote in sorted(quotes, key=lambda quote: quote.start):
            start, end = max(quote.start, done), max(quote.end, done)
            spans += [TextPiece(shown[done:start]), TextPiece(shown[start:end], quoted=True)]
            done = end
        spans.append(TextPiece(shown[done:]))
        return cls(name, [span for span in spans if span.text], len(text) - len(shown))

    @property
    def text(self) -> str:
        return "".join(span.text for span in self.spans)

    def cut(self, max_chars: int) -> Passage:
        spans, room = [], max_chars
        for span in self.spans:
            if room > 0:
                spans.append(span._replace(text=span.text[:room]))
            room -= len(span.text)
        return Passage(self.name, spans, self.left_out + max(-room, 0))


@dataclass(frozen=True)
class FieldView:
    """One field of a row's answer, as text."""

    name: str
    value: str
    gold: str | None = None
    wrong: bool = False  # whether the model's answer differs from the gold
    model_value: str | None = None  # only where a person has replaced it with `value`


@dataclass(frozen=True)
class RowView:
    """All that a page shows of one row."""

    name: str  # its key, or else its index
    status: str
    cells: list[Passage]
    fields: list[FieldView]
    prompt: Passage | None = None
    reply: Passage | None = None
    failure_kind: str | None = None
    failure: str | None = None  # its message
    p: float | None = None
    unsure: bool = False
    corrected: bool = False
    command: str | None = None  # that tells the row's whole story

    def text_lengths(self) -> list[int]:
        """The whole length of each text that `cut` may shorten."""
        passages = filter(None, [*self.cells, self.prompt, self.reply])
        texts = [text for f in self.fields for text in (f.value, f.gold, f.model_value)]
        lengths = [len(text or "") for text in (*texts, self.failure)]
        return lengths + [len(passage.text) + passage.left_out for passage in passages]

    def cut(self, max_chars: int) -> RowView:
        """The row with no text longer than this."""

        def short(text: str | None) -> str | None:
            return text[:max_chars] + "…" if text and len(text) > max_chars else text

        fields = [
            FieldView(f.name, short(f.value) or "", short(f.gold), f.wrong, short(f.model_value))
            for f in self.fields
        ]
        return replace(
            self,
            cells=[cell.cut(max_chars) for cell in self.cells],
            fields=fields,
            prompt=self.prompt.cut(max_chars) if self.prompt else None,
            reply=self.reply.cut(max_chars) if self.reply else None,
            failure=short(self.failure),
        )


class GoldCheck(NamedTuple):
    """A field's gold, as text, and whether the model's answer differs from it."""

    gold: str
    wrong: bool


def row_view(
    job: Job,
    name: str,
    status: str,
    *,
    cells: Mapping[str, object],
    answer: Mapping[str, object],
    model_answer: Mapping[str, object],
    fields: Iterable[str],
    verdicts: Mapping[str, GoldCheck],
    max_chars: int,
) -> RowView:
    """A row's cells and some of its fields. `answer` is the model's with any corrections."""
    views = []
    for field in fields:
        value, given = cell_text(answer.get(field)), cell_text(model_answer.get(field))
        gold, wrong = verdicts.get(field, (None, False))
        views.append(FieldView(field, value, gold, wrong, None if given == value else given))
    return RowView(name, status, _cell_passages(job, cells, answer, max_chars), views)


def row_title(job: Job, key: str | None, index: int, repeat: int | None) -> str:
    name = one_line(key, KEY_CHARS) if key else str(index)
    return f"{name}, repeat {repeat}" if job.repeat else name


def show_command(commands: Commands, job: Job, key: str | None, index: int) -> str | None:
    """The command that tells a row's whole story, if the row can be named in one."""
    if key is not None and len(key) <= KEY_CHARS and key.isprintable():
        return commands.reading("show", "--key", key)
    return None if job.partition_by else commands.reading("show", str(index))


def _cell_passages(
    job: Job, cells: Mapping[str, object], answer: Mapping[str, object], max_chars: int
) -> list[Passage]:
    """A row's cells, by the input's names, with the quotes of its answer's columns marked."""
    quotes: list[QuotePlace] = []
    if (shape := job.shape) and shape.quoted_columns:
        value = answer if shape.tree.has_fields else answer.get(job.answer_columns[0])
        quotes = shape.quote_places(value, cells)
    return [
        Passage.of(name, cell_text(cell), (q for q in quotes if q.column == name), max_chars)
        for name, cell in cells.items()
    ]


def cell_text(value: object) -> str:
    """A value as people read it: nothing for null, and JSON for a list or an object."""
    if value is None:
        return ""
    if isinstance(value, bytes):
        return f"({len(value):,} bytes)"
    if isinstance(value, bool | list | dict):
        return orjson.dumps(value, default=str, option=orjson.OPT_NON_STR_KEYS).decode()
    return str(value)
