"""The input: files, a lake's table or a query, read as one table. See docs/reference/inputs.md."""

from rowcall.inputs.column_names import folded
from rowcall.inputs.condition import Condition
from rowcall.inputs.databases.address import anchored_input, public_input
from rowcall.inputs.errors import input_changed
from rowcall.inputs.files.documents import TEXT_COLUMN
from rowcall.inputs.files.pages import PAGED, Pages
from rowcall.inputs.listing import Listing
from rowcall.inputs.opening import list_input, open_table
from rowcall.inputs.settings import ReadSettings
from rowcall.inputs.source import Source
from rowcall.inputs.tables.json_text import BadValue
from rowcall.inputs.tables.rows import REPEAT, Rows, python_values
from rowcall.inputs.tables.stored import ROW_INDEX

__all__ = [
    "PAGED",
    "REPEAT",
    "ROW_INDEX",
    "TEXT_COLUMN",
    "BadValue",
    "Condition",
    "Listing",
    "Pages",
    "ReadSettings",
    "Rows",
    "Source",
    "anchored_input",
    "folded",
    "input_changed",
    "list_input",
    "open_table",
    "public_input",
    "python_values",
]
