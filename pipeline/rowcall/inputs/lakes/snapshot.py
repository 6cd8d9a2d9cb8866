"""What a table's library says of one snapshot, whatever the table's format."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from rowcall.errors import JobError
from rowcall.inputs.errors import Unreadable
from rowcall.inputs.lakes.columns import LakeColumn
from rowcall.storage.location import Location


class DataFile(NamedTuple):
    """A Parquet file of a snapshot. Its content never changes."""

    location: Location
    size: int
    version: str  # changes when rows are deleted from it
    constants: dict[str, pa.Scalar]  # the columns that its partition gives
    partition: dict[str, str | None]  # as `LakeSnapshot.partition_value` spells it


class LakeSnapshot(Protocol):
    """A table at one moment."""

    @property
    def columns(self) -> Sequence[LakeColumn]: ...

    @property
    def files(self) -> Sequence[DataFile]:
        """Its data files, in an order that later snapshots keep."""

    def deleted_rows(self, file: DataFile) -> np.ndarray:
        """The positions of the file's rows that are no longer in the table, in order, each once."""

    def partition_value(self, name: str, written: str) -> str | None:
        """The value that a folder `name=written` stands for."""


NO_ROWS = np.zeros(0, np.int64)


@contextmanager
def library_errors(kind: str) -> Iterator[None]:
    """Turn whatever a table's library raises into Unreadable. Both raise errors of many types."""
    try:
        yield
    except (Unreadable, JobError, OSError):
        raise
    except Exception as error:
        said = str(error).strip().partition("\n")[0].rstrip(". ")
        raise Unreadable(
            f"This {kind} table cannot be opened: {said}. "
            "Check that it is whole, or export it to Parquet."
        ) from error


def partition_order(values: Sequence[object]) -> list[tuple[bool, object]]:
    """A key that sorts partitions by their values, with nulls last."""
    return [(value is None, value) for value in values]
