"""The shape of a job's answers."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson
import pyarrow as pa

from rowcall.errors import Failure, Issue
from rowcall.schema._columns import Unstorable, column, struct
from rowcall.schema._dialects import Dialect, SentSchema, for_dialect
from rowcall.schema._document import SchemaDocument
from rowcall.schema._issues import Fault, invalid, issue
from rowcall.schema._items import ItemDropper, without_items
from rowcall.schema._json import to_text
from rowcall.schema._quotes import QuoteChecker, QuotePlace
from rowcall.schema._replies import parse, repair
from rowcall.schema._tree import ANSWER, outline
from rowcall.schema._validator import SchemaValidator
from rowcall.schema._wording import describe

# A classifier gives the same few short replies over and over.
_CACHED_REPLIES = 2_048
_CACHED_REPLY_CHARS = 200


class Shape:
    """A JSON Schema and all that follows from it. Built once for a job and shared by its rows.

    A bad schema raises `JobError`, placed relative to the schema's root.
    """

    def __init__(self, schema: Mapping[str, Any]) -> None:
        document = SchemaDocument(schema)
        self.tree = tree = outline(document)
        self._wrapped, self._has_fields = tree.wrapped, tree.has_fields
        self._validator, self._quotes = SchemaValidator(document), QuoteChecker(document)
        self.quoted_columns: Sequence[str] = self._quotes.columns
        self._dropper = ItemDropper(document)
        self.drops_items = bool(self._dropper)
        self._row = struct({name: column(node) for name, node in tree.columns.items()})
        self._accept_cached = lru_cache(_CACHED_REPLIES)(self._accept)
        self._fits_loosely_cached = lru_cache(_CACHED_REPLIES)(self._fits_loosely)
        self.schema: dict[str, Any] = document.schema
        self.arrow: pa.Schema = pa.schema(self._row.type)
        self.choices: Mapping[str, Mapping[Any, str | None]] = {
            name: node.choices for name, node in tree.columns.items() if node.choices
        }

    def __reduce__(self) -> tuple[Any, ...]:
        return Shape, (self.schema,)

    def accept(self, text: str) -> str:
        """A reply's answer as compact JSON, or else a `Failure` of kind `invalid`."""
        return self._accept_cached(text) if len(text) <= _CACHED_REPLY_CHARS else self._accept(text)

    def value(self, text: str) -> Any:
        """The answer in a reply that has been accepted, as a Python value."""
        return self._read(text)

    def with_source_quotes(self, text: str, cells: Mapping[str, Any]) -> str:
        """A reply with each quote spelt as its row has it, which most often is the reply itself.

        Raises `Failure` if it quotes text that is not in its row.
        """
        written = self._read(text)
        located = self._quotes.as_in_source(written, cells)
        return text if located == written else self.as_reply(located)

    def without_invalid_items(self, text: str, cells: Mapping[str, Any]) -> tuple[str, list[Issue]]:
        """A reply without the invalid items that its lists may drop, and an issue for each.

        What is left is not checked. Raises `Failure` if the reply cannot be read or checked.
        """
        dropped: list[Issue] = []
        try:
            value = self._read(text)
            # A list that has lost items may be too short, and so spoil the item that it is in.
            while items := self._dropper.items_at_fault(value, self._faults(value, cells)):
                value = without_items(value, items)
                dropped += items.values()
        except (RecursionError, OverflowError, TimeoutError) as error:
            raise invalid(issue((), "json", "the answer is too deep or large to check")) from error
        return self.as_reply(value), dropped

    def quote_places(self, value: Any, cells: Mapping[str, Any]) -> list[QuotePlace]:
        """Where each quote of an accepted answer stands in its cell, in the answer's order.

        A quote that is given twice gets two places if the cell has them. One that the cell does
        not have letter for letter is left out.
        """
        return self._quotes.places(value, cells)

    def fits_loosely(self, answer: str) -> bool:
        """Whether another shape's answer is valid, but for missing and unknown fields."""
        cached = len(answer) <= _CACHED_REPLY_CHARS
        return self._fits_loosely_cached(answer) if cached else self._fits_loosely(answer)

    def check_field(self, name: str, value: Any) -> None:
        """Raise `Failure` unless one column may have this value, whatever the others have."""
        answer, place = ({name: value}, (name,)) if self._has_fields else (value, ())
        if value is None and self._has_fields and name not in self.tree.root.required:
            return
        try:
            faults = self._validator.faults(answer)
            if own := [found for path, found in faults if tuple(path[: len(place)]) == place]:
                raise invalid(*own)
            self._require_storable(answer)
        except (RecursionError, OverflowError, TimeoutError) as error:
            raise invalid(issue(place, "json", "it is too deep or large to check")) from error

    def quotes_exactly(self, answer: str, cells: Mapping[str, Any]) -> bool:
        """Whether each quote in an accepted answer is spelt as its row has it."""
        value = orjson.loads(answer)
        try:
            return bool(self._quotes.as_in_source(value, cells) == value)
        except Failure:
            return False

    def table(self, answers: Sequence[str | None]) -> pa.Table:
        """Accepted answers as typed columns. None gives a row of nulls."""
        rows = [None if text is None else self._cells(orjson.loads(text)) for text in answers]
        return pa.Table.from_arrays(pa.array(rows, self._row.type).flatten(), schema=self.arrow)

    def for_dialect(self, dialect: Dialect) -> SentSchema:
        """The schema to send to a provider. Its root is always an object."""
        return for_dialect(self.tree, dialect)

    def describe(self) -> str:
        """Prompt text that gives the answer's format, descriptions, meanings and constraints."""
        return describe(self.tree)

    def example(self, value: Any) -> str:
        """A worked answer as a model should write it. Raises `Failure` if it is invalid."""
        return self.as_reply(orjson.loads(self._accept(self.as_reply(value))))

    def as_reply(self, value: Any) -> str:
        """An answer as a model should write it, unchecked."""
        try:
            return to_text({ANSWER: value} if self._wrapped else value)
        except orjson.JSONEncodeError as error:
            raise invalid(issue((), "json", f"the answer is not JSON: {error}")) from error

    def _read(self, text: str) -> Any:
        """What a reply gives as its answer, also if that does not fit the schema."""
        with suppress(Failure):
            return orjson.loads(Shape.accept(self, text))
        value = parse(text)
        if self._is_wrapper(value):
            value = value[ANSWER]
        return repair(value, self.tree.root, self.tree)

    def _is_wrapper(self, value: Any) -> bool:
        return self._wrapped and type(value) is dict and value.keys() == {ANSWER}

    def _accept(self, text: str) -> str:
        value = parse(text)
        if not self._is_wrapper(value):
            return self._checked(value)
        # The wrapper is what was asked for, so that reading comes first.
        try:
            return self._checked(value[ANSWER])
        except Failure as failure:
            try:
                return self._checked(value)
            except Failure:
                raise failure from None

    def _checked(self, value: Any) -> str:
        try:
            if not self._validator.passes(value):
                value = repair(value, self.tree.root, self.tree)
                if issues := self._validator.issues(value):
                    raise invalid(*issues)
            self._require_storable(value)
        except (RecursionError, OverflowError) as error:
            raise invalid(issue((), "json", "the answer is too deep or large to check")) from error
        except TimeoutError as error:
            raise invalid(issue((), "pattern", "a text takes too long to match")) from error
        return to_text(value)

    def _faults(self, value: Any, cells: Mapping[str, Any]) -> Iterator[Fault]:
        yield from self._value_faults(value)
        yield from self._quotes.faults(value, cells)

    def _value_faults(self, value: Any) -> list[Fault]:
        return self._validator.faults(value) or self._storage_faults(value)

    def _fits_loosely(self, answer: str) -> bool:
        value = orjson.loads(answer)
        try:
            self._require_storable(value)
            return self._validator.passes_but_for_fields(value)
        except (Failure, RecursionError, OverflowError, TimeoutError):
            return False

    def _require_storable(self, answer: Any) -> None:
        if faults := self._storage_faults(answer):
            raise invalid(*(found for _, found in faults))

    def _storage_faults(self, answer: Any) -> list[Fault]:
        """The first value that its column cannot hold, if any."""
        try:
            self._cells(answer)  # the very step that `table` takes, which so cannot fail there
        except Unstorable as error:
            path = error.path if self._has_fields else error.path[1:]
            return [(tuple(path), issue(path, "storable", f"the value {error}"))]
        return []

    def _cells(self, answer: Any) -> Any:
        return self._row.to_cell(answer if self._has_fields else {ANSWER: answer})
