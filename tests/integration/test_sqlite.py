"""A query of a SQLite file as the input."""

import math
import random
import signal
import sqlite3
import struct
import subprocess
import sys
import time
from contextlib import closing, suppress

import psutil
import pyarrow as pa
import pytest

from rowcall.inputs import BadValue, ReadSettings, list_input
from rowcall.storage import Location
from tests.support.inputs import opened, own_rows_of, refusal, rows_of

ALL = "SELECT * FROM t"
ENDLESS = "WITH n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT max(i) AS text FROM n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "my #1 100%?.db"


@pytest.fixture
def url(path):
    return f"sqlite:///{path}"


@pytest.fixture
def database(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("PRAGMA synchronous = off; CREATE TABLE t (id, text)")
        yield database


def insert(database, texts):
    database.execute("BEGIN")
    database.executemany("INSERT INTO t VALUES (?, ?)", enumerate(texts))
    database.execute("COMMIT")


def version(url, query=ALL):
    time.sleep(0.03)  # a file that has only just changed has no version
    listing = list_input(Location(url), Location("/nowhere"), reading=ReadSettings(query=query))
    return listing.versions["query"]


def test_each_cell_keeps_its_own_type_whatever_its_column_holds(url, database):
    draw = random.Random(0)
    floats = [struct.unpack("d", draw.randbytes(8))[0] for _ in range(4096)]
    mixed = [3, 4.5, 3.0, 2**63 - 1, "007", "", "é\0b", b"\0\xff", b"", None, math.inf, 0.1 + 0.2]
    cells = [None] * 4096 + [*range(4096)] + [x if x == x else 0.5 for x in floats] + mixed
    insert(database, cells)
    source = opened(url, query=ALL)
    assert [repr(row["text"]) for row in own_rows_of(source)] == list(map(repr, cells))
    assert source.schema.types == [pa.int64(), pa.string()]
    assert len(rows_of(source)) == len(cells)


def test_text_that_is_not_utf_8_spoils_only_its_own_cell(url, database):
    database.execute("INSERT INTO t VALUES (1, CAST(x'e9' AS TEXT)), (2, 'fine')")
    assert [type(row["text"]) for row in own_rows_of(opened(url, query=ALL))] == [BadValue, str]


def test_rows_come_in_the_query_s_order_and_are_computed_once(url, database):
    insert(database, ["a"] * 600)
    query = "SELECT id AS ID, iif(random() > 0, 1, 'x') AS text FROM t ORDER BY id DESC; -- all"
    rows = own_rows_of(opened(url, query=query))
    assert [row["id"] for row in rows] == list(range(599, -1, -1))
    assert {row["text"] for row in rows} == {1, "x"}


def test_a_query_with_no_rows_has_its_columns(url, database):
    source = opened(url, query=ALL)
    assert (source.rows, source.schema.names) == (0, ["id", "text"])


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("SELECT * FROM nowhere", ".db: no such table: nowhere. Check"),
        ("DELETE FROM t RETURNING id", "must be one SELECT"),
        ("SELECT 1; DELETE FROM t", "must be one SELECT"),
        ("SELECT json(iif(id = 0, '{', 1)) FROM t", "malformed JSON"),
        ("SELECT json(iif(id = 599, '{', 1)) FROM t", "malformed JSON"),
    ],
)
def test_a_bad_query_is_refused_and_changes_nothing(url, database, query, cause):
    insert(database, ["a"] * 600)
    assert cause in refusal(url, query=query)
    assert database.execute("SELECT count(*) FROM t").fetchone() == (600,)


def test_a_missing_file_is_not_made_and_another_kind_of_file_is_refused(url, path):
    assert "no such file" in refusal(url, query=ALL)
    assert not path.exists()
    path.write_text("id,text\n" * 100)
    assert "not a database" in refusal(url, query=ALL)


def test_the_version_follows_the_file_and_the_query(url, database):
    first = version(url)
    assert first is not None
    assert version(url) == first
    assert version(url, f"{ALL} WHERE lower(text) = 'a'") not in (None, first)
    insert(database, ["a"])
    assert version(url) not in (None, first)


def test_there_is_no_version_while_commits_wait_in_the_log(url, database):
    database.execute("PRAGMA journal_mode = wal")
    before = version(url)
    insert(database, ["a"])
    assert version(url) is None
    assert rows_of(opened(url, query=ALL)) == [{"id": 0, "text": "a"}]
    database.close()
    after = version(url)
    assert after not in (None, before)
    opened(url, query=ALL)
    assert version(url) == after


@pytest.mark.parametrize("test", ["text > date('now')", "text > CURRENT_DATE", "random() > 0"])
def test_there_is_no_version_if_even_a_view_reads_the_clock_or_draws_lots(url, database, test):
    database.execute(f"CREATE VIEW recent AS {ALL} WHERE {test}")
    assert version(url, "SELECT * FROM recent") is None


def test_the_caller_s_own_connection_loses_no_write(url, path, database):
    """Were its locks released, the other program would delete the log, as if alone."""
    count = "import sqlite3, sys; d = sqlite3.connect(sys.argv[1]); "
    count += "print(len(d.execute('SELECT * FROM t').fetchall())); d.close()"
    database.execute("PRAGMA journal_mode = wal")
    for rows in (1, 2):
        insert(database, ["a"])
        assert opened(url, query=ALL).rows == rows
        assert int(subprocess.check_output([sys.executable, "-c", count, path])) == rows


def test_a_job_finds_the_file_beside_it_and_pays_for_new_rows_only(job, provider):
    job.edit(input="sqlite:///tickets.db", read={"query": ALL}, key="id")
    with closing(sqlite3.connect(job.folder / "tickets.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = wal; CREATE TABLE t (id, text)")
        for row in job.rows.rows()[:19]:
            database.execute("INSERT INTO t VALUES (?, ?)", row)
        job.run()
        database.execute("INSERT INTO t VALUES (?, ?)", job.rows.row(19))
        job.run()
    job.verify()
    assert provider.stats.billed == 20


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_slow_query_ends_with_the_run_that_is_stopped(job, url, path, database, number):
    job.edit(input=url, read={"query": ENDLESS})
    run = job.start()
    process = psutil.Process(run.pid)
    run.until(lambda: any(file.path == str(path) for file in process.open_files()), "the file")
    started = process.cpu_times().user
    run.until(lambda: process.cpu_times().user > started + 0.3, "the query")
    run.signal(number)
    run.exits(128 + number)


def test_ctrl_c_in_python_does_not_wait_for_a_slow_query(tmp_path, url, path, database):
    job = {"input": url, "read": {"query": ENDLESS}, "output": str(tmp_path / "out")}
    job |= {"model": "ollama/any", "api": "chat", "prompt": "{{ text }}"}
    process = psutil.Popen([sys.executable, "-c", f"import rowcall; rowcall.run({job})"])
    try:
        while not any(file.path == str(path) for file in process.open_files()):
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == -signal.SIGINT
    finally:
        with suppress(psutil.NoSuchProcess):
            process.kill()
