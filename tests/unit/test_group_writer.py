"""Row groups are written in a thread, and none is lost or moved."""

import errno
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowcall.storage.parquet import GroupWriter

ROWS_IN_A_GROUP = 20_000


def numbers(groups):
    """A table for each whole group, and then one of a single row."""
    every = range(groups * ROWS_IN_A_GROUP + 1)
    return [pa.table({"n": every[n : n + ROWS_IN_A_GROUP]}) for n in every[::ROWS_IN_A_GROUP]]


def write(tables, sink):
    with GroupWriter(sink, tables[0].schema) as writer:
        for table in tables:
            writer.write(table)


class BrieflyFullDisk(io.BytesIO):
    """It refuses the first large write, and takes all others."""

    refused = False

    def write(self, data):
        if len(data) > 1000 and not self.refused:
            self.refused = True
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)


def test_groups_keep_their_order():
    write(tables := numbers(5), sink := io.BytesIO())
    file = pq.ParquetFile(sink)
    assert file.num_row_groups == 6
    assert file.read() == pa.concat_tables(tables)


@pytest.mark.parametrize("groups", [1, 3])
def test_a_failed_write_reaches_the_caller(groups):
    with pytest.raises(OSError, match="No space left"):
        write(numbers(groups), BrieflyFullDisk())
