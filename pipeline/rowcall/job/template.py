"""The prompt: sandboxed Jinja over a row's columns, which never prints a missing value."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import jinja2
import pyarrow as pa
from jinja2 import meta, nodes
from jinja2.runtime import Context

from rowcall.errors import Failure, JobError, Kind, suggest
from rowcall.inputs import REPEAT, Rows, folded
from rowcall.job.sandbox import Sandbox, guarded, guarded_column, printed

MAX_PROMPT_CHARS = 16_000_000
_ROW = "row"  # row["unit price"] reaches a column whose name is not an identifier
# Its group is the column's name in {{ row["a b"] }}, {{ row.a }}, {{ a | upper }} or {{ a b }}.
_PLACEHOLDERS = (
    re.compile(r"""{{-?\s*row\[["']([^"']+)"""),
    re.compile(r"{{-?\s*(?:row\.)?(\w+)"),
    re.compile(r"{{-?\s*(\w[\w -]{0,200}?)\s*(?:-?}}|\|)"),
)
_READS_REPEAT = re.compile(rf"{{[{{%][^{{}}]*\b{REPEAT}\b")


class Template:
    """A compiled prompt. One thread at a time may render with it.

    A prompt that is not `alone` goes with attachments or turns, so it may be blank. If rows are
    `repeated`, `_repeat` is the number of the repeat, and no column. Errors point to `setting`.
    """

    def __init__(
        self, source: str, *, alone: bool = True, repeated: bool = False, setting: str = "prompt"
    ) -> None:
        self._alone, self._setting = alone, setting
        self._noun = "system prompt" if setting == "system" else "prompt"
        sandbox = Sandbox(finalize=self._printing)
        self._helpers, sandbox.globals = sandbox.globals, {}
        self._blank = self._filled = False
        try:
            tree = sandbox.parse(source)
            self._names = meta.find_undeclared_variables(tree)
            self._compiled = sandbox.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise JobError(
                f"The template is not valid Jinja, on its line {error.lineno}: "
                f"{str(error.message).rstrip('.')}. "
                'Write a column as {{ name }}, or as {{ row["a name with spaces"] }}.',
                setting,
            ) from error
        except (RecursionError, SyntaxError):
            raise JobError("The template is nested too deeply. Simplify it.", setting) from None
        called = [call.node for call in tree.find_all(nodes.Call)]
        # `range(3)` is Jinja's own, and `{{ range }}` is a column.
        self._names -= {n.name for n in called if isinstance(n, nodes.Name)} & set(self._helpers)
        self._subscripts, self._uses_row_itself = (
            _uses_of_row(tree, called) if _ROW in self._names else (set(), False)
        )
        self.guarded = _guarded_names(tree)  # those for which it expects a missing value
        self._needs_globals = bool(called) or _ROW in self._names
        self.reads_repeat = repeated and REPEAT in self._names
        if self.reads_repeat:
            self._names.remove(REPEAT)

    def columns(self, known: Sequence[str]) -> list[str]:
        """The columns that the template reads, of those known. Raises JobError for any other."""
        names = set(known) if self.reads_whole_row(known) else set()
        names.update(self.named_columns(known))
        return [name for name in known if name in names]

    def named_columns(self, known: Sequence[str]) -> set[str]:
        """The columns that the template reads by name."""
        return set(self._matches(known).values())

    def reads_whole_row(self, known: Sequence[str]) -> bool:
        """Whether it reads whichever columns a row has, as `{{ row | tojson }}` does."""
        return self._uses_row_itself and not self._row_is_column(known)

    @property
    def variables(self) -> set[str]:
        """The names that the template reads, with no input to compare them with."""
        return (self._names - {_ROW}) | self._subscripts

    def _row_is_column(self, known: Sequence[str]) -> bool:
        return _ROW in known or (not self._subscripts and _ROW in map(folded, known))

    def _matches(self, known: Sequence[str]) -> dict[str, str]:
        """The column that each name stands for: `unit_price` finds ` Unit Price`."""
        matches = {}
        for name in sorted(self._names if self._row_is_column(known) else self.variables):
            alike = [name] if name in known else [k for k in known if folded(k) == folded(name)]
            if not alike and name == REPEAT:
                raise JobError(f"{REPEAT} needs `repeat`. Add it, as in repeat: 2.", self._setting)
            if len(alike) != 1:
                raise JobError(
                    f"The input has no column '{name}'. {suggest(name, known)}", self._setting
                )
            matches[name] = alike[0]
        return matches

    def render(self, row: Mapping[str, object]) -> str | Failure:
        """The prompt for one row, or why there is none. By default it is the first repeat's."""
        row = {REPEAT: 0, **row} if self.reads_repeat else row
        named = {name: guarded(name, value) for name, value in row.items()}
        return self._render(self._compiled.new_context(), named)

    def render_all(self, table: pa.Table) -> list[str | Failure]:
        """The prompts for a table that has the template's `columns`."""
        return list(self.render_each(Rows(table), table.column_names))

    def render_each(self, rows: Rows, known: Sequence[str]) -> Iterator[str | Failure]:
        """The prompts for rows of an input whose columns are `known`."""
        matches = self._matches(known)
        columns = {c: guarded_column(c, rows.values(c)) for c in dict.fromkeys(matches.values())}
        values = columns | {name: columns[column] for name, column in matches.items()}
        if self.reads_repeat:
            values[REPEAT] = rows.repeat_numbers.tolist()
        cells = zip(*values.values(), strict=True) if values else [()] * len(rows)
        each_named = map(dict, map(zip, repeat(list(values)), cells))
        # Jinja's `render` spends two thirds of its time on making a context, so rows share one.
        context = self._compiled.new_context()
        if not self.reads_whole_row(known):
            return map(self._render, repeat(context), each_named)
        respelt = [name for name, column in matches.items() if name != column]

        def with_whole_row(named: dict[str, object], own: dict[str, object]) -> str | Failure:
            own = {name: guarded(name, value) for name, value in own.items()}
            return self._render(context, named, own | {name: named[name] for name in respelt})

        return map(with_whole_row, each_named, rows.whole())

    def _render(
        self, context: Context, row: dict[str, object], whole: dict[str, object] | None = None
    ) -> str | Failure:
        if self._needs_globals:
            row = {**self._helpers, _ROW: row if whole is None else whole, **row}
        self._blank = self._filled = False
        context.parent, context.vars = row, {}
        try:
            prompt = "".join(self._compiled.root_render_func(context))
        except Exception as error:  # a template can raise whatever Python can
            context.eval_ctx.autoescape = False  # in case it was left inside such a block
            return Failure(Kind.INPUT, f"The {self._noun} cannot be written: {error}"[:500])
        if not self._filled and self._alone and (self._blank or not prompt.strip()):
            return Failure(Kind.INPUT, "Every cell that the prompt prints is blank.")
        if len(prompt) > MAX_PROMPT_CHARS:
            return Failure(
                Kind.INPUT,
                f"The {self._noun} is over {MAX_PROMPT_CHARS:,} characters long. "
                "Shorten the cell, as with the `truncate` filter.",
            )
        return prompt

    def _printing(self, value: object) -> str:
        if not isinstance(value, str):
            value = printed(value)
        if value and not value.isspace():
            self._filled = True
        else:
            self._blank = True
        return value


def _guarded_names(tree: nodes.Template) -> set[str]:
    """The names that stand in the test of an `if`, or have a `default`."""
    guards: list[nodes.Node] = [each.test for each in tree.find_all(nodes.If)]
    guards += [each.test for each in tree.find_all(nodes.CondExpr)]
    guards += [f for f in tree.find_all(nodes.Filter) if f.name in ("default", "d")]
    guards += [each.left for each in tree.find_all(nodes.Or)]
    inside = nodes.Template(guards)
    return {name.name for name in inside.find_all(nodes.Name)} | _uses_of_row(inside, [])[0]


def _uses_of_row(tree: nodes.Template, called: list[nodes.Expr]) -> tuple[set[str], bool]:
    """The columns that are named through `row`, and whether it is used in any other way too."""
    row = nodes.Name(_ROW, "load")
    named = [d.attr for d in tree.find_all(nodes.Getattr) if d.node == row and d not in called]
    for item in tree.find_all(nodes.Getitem):
        if item.node == row and isinstance(item.arg, nodes.Const):
            named.append(str(item.arg.value))
    return set(named), sum(name == row for name in tree.find_all(nodes.Name)) > len(named)


class Frame(NamedTuple):
    """The words that a template puts before and after every row."""

    lead: str
    trail: str

    @classmethod
    def of(cls, template: str) -> Frame:
        return cls(
            re.split(r"{[{%#]", template)[0].rstrip(), re.split(r"[}%#]}", template)[-1].strip()
        )

    def inside(self, prompt: str) -> str:
        """The part of a prompt that is the row's own."""
        return prompt.removeprefix(self.lead).strip().removesuffix(self.trail).strip() or prompt


def is_template(text: str, columns: Sequence[str]) -> bool:
    """Whether a system prompt is a template. Any other is sent as typed, with its braces."""
    return bool(_READS_REPEAT.search(text)) or _column_in_braces(text, columns) is not None


def names_in_braces(text: str) -> list[str]:
    """The names that a text seems to print, whether or not it is valid Jinja."""
    return [name for pattern in _PLACEHOLDERS for name in pattern.findall(text)]


def _column_in_braces(text: str, columns: Sequence[str]) -> str | None:
    by_folded = {folded(column): column for column in columns}
    names = map(folded, names_in_braces(text))
    return next((by_folded[name] for name in names if name in by_folded), None)


def refuse_placeholders(settings: Mapping[str, Any], columns: Sequence[str]) -> None:
    """Raise JobError for a column in double braces in settings that are sent as typed."""
    for place, text in _texts(settings, ()):
        if (column := _column_in_braces(text, columns)) is not None:
            raise JobError(
                f"It is plain text, the same for all rows, so '{column}' would not be filled in. "
                "Move that part to `prompt`, or take out its double braces.",
                *place,
            )


def _texts(value: Any, place: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Each text that has double braces, with its place. A label may be a key."""
    if isinstance(value, str) and "{{" in value:
        yield place, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(key, place)
            yield from _texts(item, (*place, key))
    elif isinstance(value, list | tuple):
        for number, item in enumerate(value):
            yield from _texts(item, (*place, number))
