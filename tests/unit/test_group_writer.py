"""Row groups are written in a thread, and none is lost or moved."""

import errno
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rowcall.storage.parquet import GroupWriter

ROWS_IN_A_GROUP = 20_000


def numbers(groups):
    return pa.table({"n": range(groups * ROWS_IN_A_GROUP + 1)})


def write(table, sink):
    with GroupWriter(sink, table.schema) as writer:
        for start in range(0, len(table), ROWS_IN_A_GROUP):
            writer.write(table.take(list(range(len(table))[start : start + ROWS_IN_A_GROUP])))


class BrieflyFullDisk(io.BytesIO):
    """It refuses the first large write, and takes all others."""

    refused = False

    def write(self, data):
        if len(data) > 1000 and not self.refused:
            self.refused = True
            raise OSError(errno.ENOSPC, "No space left on device")
        return super().write(data)


def test_groups_keep_their_order():
    write(table := numbers(5), sink := io.BytesIO())
    file = pq.ParquetFile(sink)
    assert file.num_row_groups == 6
    assert file.read() == table


@pytest.mark.parametrize("groups", [1, 3])
def test_a_failed_write_reaches_the_caller(groups):
    with pytest.raises(OSError, match="No space left"):
        write(numbers(groups), BrieflyFullDisk())
