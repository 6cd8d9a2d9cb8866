"""The prompt: sandboxed Jinja over a row's columns, which never prints a missing value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import jinja2
import pyarrow as pa
from jinja2 import meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from rowcall.errors import Failure, JobError, Kind, suggest
from rowcall.storage import WHOLE_NUMBERS, folded

MAX_PROMPT_CHARS = 16_000_000
_ROW = "row"  # row["unit price"] reaches a column whose name is not an identifier


class _Missing(jinja2.Undefined):
    """A null or NaN cell. It is false and takes a `default`, but cannot be printed."""

    __slots__ = ()

    def _refuse(self, *_: object) -> NoReturn:
        raise jinja2.UndefinedError(
            f"'{self._undefined_name}' has no value in this row. "
            "Guard it with {% if %} or the `default` filter."
        )

    __str__ = __repr__ = __len__ = __format__ = _refuse


def _absent(value: object) -> bool:
    return value is None or (isinstance(value, float) and value != value)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Treats a null inside a struct or list like a null cell."""

    def getitem(self, obj: Any, argument: Any) -> Any:
        value = super().getitem(obj, argument)
        return _Missing(name=argument) if _absent(value) else value

    def getattr(self, obj: Any, attribute: str) -> Any:
        # A struct's own `items` or `values` comes before the dict method of that name.
        if isinstance(obj, dict) and attribute in obj:
            return self.getitem(obj, attribute)
        return super().getattr(obj, attribute)


class Template:
    """One thread at a time may render with it.

    A prompt that is not `alone` goes with attachments, so it needs no column and may be blank.
    """

    def __init__(self, source: str, *, alone: bool = True) -> None:
        self._alone = alone
        sandbox = _Sandbox(undefined=_Missing, finalize=self._printing, optimized=False)
        sandbox.tests["none"] = lambda value: value is None or isinstance(value, _Missing)
        sandbox.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "default": _json_default}
        # A prompt that differs from run to run would be paid for in every run.
        del sandbox.filters["random"], sandbox.globals["lipsum"]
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
                "prompt",
            ) from error
        except (RecursionError, SyntaxError):
            raise JobError("The template is nested too deeply. Simplify it.", "prompt") from None
        called = [call.node for call in tree.find_all(nodes.Call)]
        # `range(3)` is Jinja's own, and `{{ range }}` is a column.
        self._names -= {n.name for n in called if isinstance(n, nodes.Name)} & set(self._helpers)
        self._subscripts, self._reads_whole_row = (
            _uses_of_row(tree, called) if _ROW in self._names else (set(), False)
        )
        self._needs_globals = bool(called) or _ROW in self._names

    def columns(self, known: Sequence[str]) -> list[str]:
        """The columns that the template reads, of those known. Raises JobError for any other."""
        names = set(self._matches(known).values())
        if self._reads_whole_row and not self._row_is_column(known):
            names = set(known)
        if self._alone and not names:
            raise JobError(
                "The prompt uses no column, so every row would be asked the same thing. "
                f"Put a column in double braces. The input has: {', '.join(known)}.",
                "prompt",
            )
        return [name for name in known if name in names]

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
            if len(alike) != 1:
                raise JobError(
                    f"The input has no column '{name}'. {suggest(name, known)}", "prompt"
                )
            matches[name] = alike[0]
        return matches

    def render(self, row: Mapping[str, object]) -> str | Failure:
        """The prompt for one row, or why there is none."""
        return self._render({name: _cell(name, value) for name, value in row.items()})

    def render_all(self, table: pa.Table) -> list[str | Failure]:
        """The prompts for a table that has the template's `columns`."""
        if not table.num_columns:
            return [self._render({})] * len(table)
        values = {field.name: _field_cells(field, table[field.name]) for field in table.schema}
        values |= {name: values[column] for name, column in self._matches(list(values)).items()}
        rows = zip(*values.values(), strict=True)
        return [self._render(dict(zip(values, row, strict=True))) for row in rows]

    def _render(self, row: dict[str, object]) -> str | Failure:
        if self._needs_globals:
            row = {**self._helpers, _ROW: row, **row}
        self._blank = self._filled = False
        try:
            # Jinja's low-level call takes half the time of `render`, which copies the variables.
            context = self._compiled.new_context(row, shared=True)
            prompt = "".join(self._compiled.root_render_func(context))
        except Exception as error:  # a template can raise whatever Python can
            return Failure(Kind.INPUT, f"The prompt cannot be written: {error}"[:500])
        if not self._filled and self._alone and (self._blank or not prompt.strip()):
            return Failure(Kind.INPUT, "Every cell that the prompt prints is blank.")
        if len(prompt) > MAX_PROMPT_CHARS:
            return Failure(
                Kind.INPUT,
                f"The prompt is over {MAX_PROMPT_CHARS:,} characters long. "
                "Shorten the cell, as with the `truncate` filter.",
            )
        return prompt

    def _printing(self, value: object) -> str:
        if not isinstance(value, str):
            if isinstance(value, bytes):
                raise TypeError("it prints binary data. Store the column as text.")
            value = str(_Missing(name="an expression") if _absent(value) else value)
        if value and not value.isspace():
            self._filled = True
        else:
            self._blank = True
        return value


def _uses_of_row(tree: nodes.Template, called: list[nodes.Expr]) -> tuple[set[str], bool]:
    """The columns that are named through `row`, and whether it is used in any other way too."""
    row = nodes.Name(_ROW, "load")
    named = [d.attr for d in tree.find_all(nodes.Getattr) if d.node == row and d not in called]
    for item in tree.find_all(nodes.Getitem):
        if item.node == row and isinstance(item.arg, nodes.Const):
            named.append(str(item.arg.value))
    return set(named), sum(name == row for name in tree.find_all(nodes.Name)) > len(named)


def _json_default(value: object) -> str | None:
    return None if isinstance(value, _Missing) else str(value)


def _cell(name: str, value: object) -> object:
    return _Missing(name=name) if _absent(value) else value


def _field_cells(field: pa.Field, column: pa.ChunkedArray) -> list[object]:
    values = cells(field.name, column)
    if field.metadata == WHOLE_NUMBERS:
        return [int(v) if isinstance(v, float) and v.is_integer() else v for v in values]
    return values


def cells(name: str, column: pa.ChunkedArray) -> list[object]:
    """A column as Python values, with an undefined value for each that is missing."""
    try:
        values = python_values(column)
    except (ValueError, OverflowError):  # such as broken UTF-8, which should fail its own row only
        values = [_readable(name, cell) for cell in column]
    if column.null_count or pa.types.is_floating(column.type):
        return [_cell(name, value) for value in values]
    return values


def python_values(column: pa.Array | pa.ChunkedArray) -> list[Any]:
    if pa.types.is_float32(column.type):  # else 0.1 would print as 0.10000000149011612
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_timestamp(column.type):  # Python's datetime stops at microseconds
        column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
    values: list[Any] = column.to_pylist()
    return values


def _readable(name: str, cell: pa.Scalar) -> object:
    try:
        return cell.as_py()
    except (ValueError, OverflowError) as error:
        return jinja2.StrictUndefined(f"the value of '{name}' cannot be read: {error}")
