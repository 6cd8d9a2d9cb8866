"""The input: files of any format, read as one table. docs/inputs.md has the rules."""

from rowcall.storage.inputs.cells import ROW_FAULT, WHOLE_NUMBERS
from rowcall.storage.inputs.headers import folded
from rowcall.storage.inputs.reading import Reading
from rowcall.storage.inputs.source import ROW_INDEX, Source

__all__ = ["ROW_FAULT", "ROW_INDEX", "WHOLE_NUMBERS", "Reading", "Source", "folded"]
