"""Inputs, the journal and the ledger."""

from rowcall.storage.hold import Busy, hold
from rowcall.storage.index import ANSWERED, FAILED, TROUBLED, UNASKED, Index
from rowcall.storage.inputs import ROW_FAULT, ROW_INDEX, WHOLE_NUMBERS, Reading, Source, folded
from rowcall.storage.journal import FileJournal, Journal, seal_leftovers, segment_name
from rowcall.storage.ledger import Ledger
from rowcall.storage.location import Location
from rowcall.storage.outcomes import outcomes
from rowcall.storage.records import (
    ID,
    ID_BYTES,
    RECORD_SCHEMA,
    TOKENS,
    Record,
    Status,
    ids_from_hex,
    locate,
)
from rowcall.storage.tables import conform, rows_per_chunk

__all__ = [
    "ANSWERED",
    "FAILED",
    "ID",
    "ID_BYTES",
    "RECORD_SCHEMA",
    "ROW_FAULT",
    "ROW_INDEX",
    "TOKENS",
    "TROUBLED",
    "UNASKED",
    "WHOLE_NUMBERS",
    "Busy",
    "FileJournal",
    "Index",
    "Journal",
    "Ledger",
    "Location",
    "Reading",
    "Record",
    "Source",
    "Status",
    "conform",
    "folded",
    "hold",
    "ids_from_hex",
    "locate",
    "outcomes",
    "rows_per_chunk",
    "seal_leftovers",
    "segment_name",
]
