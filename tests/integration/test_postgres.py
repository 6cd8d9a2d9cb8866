"""A query as the input, on a real Postgres server."""

import asyncio
import signal
import traceback
from datetime import UTC, date, datetime, time
from decimal import Decimal
from urllib.parse import quote

import pyarrow as pa
import pytest

import rowcall
from rowcall.errors import JobError
from rowcall.inputs import BadValue
from rowcall.job import JobFile
from testbed.cluster import Redis
from testbed.job import ROWCALL
from testbed.postgres import PASSWORD, Postgres
from testbed.rig import Rig, free_port
from tests.support.inputs import opened, own_rows_of, refusal, rows_of

TICKETS = "SELECT n AS id, format('Ticket #%s#', n) AS text FROM generate_series(0, 19) n"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Rig(tmp_path_factory.mktemp("postgres")) as rig, Postgres(rig) as server:
        server.sql("""
            CREATE TYPE mood AS ENUM ('glad', 'sad');
            CREATE TYPE pair AS (a int, b text);
            CREATE DOMAIN stars AS int;
            CREATE TABLE guarded AS SELECT 1 AS id;
            CREATE FUNCTION wipe() RETURNS int AS 'DELETE FROM guarded RETURNING 1' LANGUAGE sql;
        """)
        yield server


@pytest.fixture(autouse=True)
def no_other_password(monkeypatch, tmp_path):
    monkeypatch.delenv("PGPASSWORD", raising=False)
    monkeypatch.setenv("PGPASSFILE", str(tmp_path / "pgpass"))


VALUES = {
    "9007199254740993::int8": 9007199254740993,
    "0.1::float4": 0.1,
    "true": True,
    "'é\"''x'::varchar": "é\"'x",
    "'\\x00ff'::bytea": b"\x00\xff",
    "12.5::numeric(10, 2)": Decimal("12.50"),
    "1200::numeric(4, -2)": Decimal("1200"),
    "1.230::numeric": Decimal("1.230"),
    "12.5::money": Decimal("12.50"),
    "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
    """'{"b": [1, 2.5], "a": null}'::json""": {"b": [1, 2.5], "a": None},
    """'{"n": 123456789012345678901234567890}'::jsonb""": {"n": 123456789012345678901234567890},
    "'2027-01-02'::date": date(2027, 1, 2),
    "'infinity'::date": date.max,
    "'2027-01-02 03:04:05.678'::timestamp": datetime(2027, 1, 2, 3, 4, 5, 678000),
    "'2027-01-02 03:00+02'::timestamptz": datetime(2027, 1, 2, 1, tzinfo=UTC),
    "'infinity'::timestamptz": datetime.max.replace(tzinfo=UTC),
    "'-infinity'::timestamp": datetime.min,
    "'03:04'::time": time(3, 4),
    "'1 month 2 hours'::interval": "1 mon 02:00:00",
    "ARRAY['a', NULL]": ["a", None],
    "ARRAY[[1, 2], [3, 4]]": [[1, 2], [3, 4]],
    "ARRAY['sad'::mood]": ["sad"],
    "'glad'::mood": "glad",
    "(1, 'x')::pair": {"a": 1, "b": "x"},
    "ROW(1, NULL)": {"f1": 1, "f2": None},
    "4::stars": 4,
    "'10.0.0.1'::inet": "10.0.0.1",
    "int4range(1, 5)": "[1,5)",
}


def test_each_type_arrives_as_its_value_or_as_postgres_prints_it(server):
    cells = ", ".join(f"CASE WHEN n = 1 THEN {sql} END AS c{n}" for n, sql in enumerate(VALUES))
    source = opened(server.url, query=f"SELECT {cells} FROM generate_series(1, 2) n")
    given, nulls = own_rows_of(source)
    assert dict(zip(VALUES, given.values(), strict=True)) == VALUES
    assert list(map(str, given.values())) == list(map(str, VALUES.values()))
    assert set(nulls.values()) == {None}
    assert len(rows_of(source)) == 2


def test_a_number_keeps_its_own_digits_whatever_the_other_rows_have(server):
    query = "SELECT n::numeric(6, 2) AS fixed, n AS free FROM (VALUES (3), (4.125)) v(n)"
    source = opened(server.url, query=query)
    assert [list(map(str, row.values())) for row in own_rows_of(source)] == [
        ["3.00", "3"],
        ["4.13", "4.125"],
    ]
    assert source.schema.types == [pa.decimal128(6, 2), pa.decimal128(4, 3)]
    with_nan = opened(server.url, query=query.replace("(3)", "('NaN'::numeric)"))
    assert [row["fixed"] for row in rows_of(with_nan)] == ["NaN", "4.13"]


def test_json_that_cannot_be_sent_spoils_only_its_own_cell(server):
    values = ["[" * 40 + "]" * 40, '"\\ud800"', '{"a": 1}']
    query = " UNION ALL ".join(f"SELECT '{value}'::json AS body" for value in values)
    source = opened(server.url, query=query)
    assert [type(row["body"]) for row in own_rows_of(source)] == [BadValue, BadValue, dict]
    assert [row["body"] for row in rows_of(source)] == values


@pytest.mark.parametrize("ending", ["", ";", " ; -- all\n", " -- all"])
def test_rows_come_in_the_query_s_order_under_the_job_s_names(server, ending):
    query = """WITH t AS (SELECT generate_series(1, 9000) n)
        SELECT n AS "ID", '; -- {0} 5% ?' AS "Text" FROM t ORDER BY n DESC"""
    rows = rows_of(opened(server.url, query=query + ending))
    assert rows == [{"id": n, "text": "; -- {0} 5% ?"} for n in range(9000, 0, -1)]


def test_a_query_with_no_rows_has_its_columns(server):
    source = opened(server.url, query="SELECT 1 AS id, '{}'::json AS text WHERE false")
    assert (source.rows, source.schema.names) == (0, ["id", "text"])


def test_the_query_is_run_once(server):
    source = opened(server.url, query="SELECT random() AS id")
    assert rows_of(type(source)(source.listing)) == rows_of(source)
    assert rows_of(type(source)(source.listing.again())) != rows_of(source)


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM guarded",
        "DELETE FROM guarded RETURNING id",
        "WITH gone AS (DELETE FROM guarded RETURNING id) SELECT * FROM gone",
        "SELECT wipe()",
        "COMMIT; DELETE FROM guarded; SELECT 1",
    ],
)
def test_a_query_cannot_write(server, query):
    assert "Cannot read postgresql://etl@" in refusal(server.url, query=query)
    assert server.sql("SELECT count(*) FROM guarded") == "1"


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (None, "Say which rows to read"),
        ("SELEC 1", 'postgres: syntax error at or near "SELEC". Check `read.query`'),
        ("SELECT * FROM nowhere", 'postgres: relation "nowhere" does not exist. Check'),
        ("SELECT 1 AS id, 2 AS id", "Two of its columns have the same name"),
        ("SELECT 1 / (900000 - generate_series(1, 900000))", "postgres: division by zero. Check"),
    ],
)
def test_a_bad_query_is_refused_with_its_cause(server, query, cause):
    assert cause in refusal(server.url, query=query)


def test_only_a_server_that_is_out_of_reach_is_worth_trying_again(server):
    cut = "SELECT pg_terminate_backend(pg_backend_pid())"
    for url, query, cause, retryable in [
        (server.url.replace(str(server.port), str(free_port())), TICKETS, "refused", True),
        (server.url, cut, "try again", True),
        (server.url.replace("hunter2", "hunter3"), TICKETS, "authentication failed", False),
    ]:
        with pytest.raises(JobError, match=cause) as caught:
            opened(url, query=query)
        assert caught.value.retryable == retryable
        assert "hunter" not in "".join(traceback.format_exception(caught.value, limit=0))


OTHER_COMMANDS = [
    ["plan"],
    ["status", "--snapshot"],
    ["clean", "--unused", "--yes"],
    ["report"],
    ["run"],
]


def everything_in(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("way", ["login", "option", "variable"])
def test_the_password_is_neither_stored_nor_shown(server, rig, job, provider, way):
    url = server.url if way == "login" else server.url_without_password
    if way == "option":
        url += f"?sslmode=disable&password={quote(PASSWORD, safe='')}"
    if way == "variable":
        rig.environment["PGPASSWORD"] = PASSWORD
    job.edit(input=url, read={"query": TICKETS}, key="id")
    paused = job.run("--set", f"input={url}", "--set", "budget={tokens: 1}", exits=4)
    assert ("PASSWORD" in paused.said.partition("To resume")[2]) == (way != "variable")
    job.run("--json")
    assert job.output.counts == (20, 0, 0)
    assert job.output.summary["job"]["input"].startswith(server.url_without_password)
    assert "Ticket #3#" in job.start("3", verb="show").exits(0).said
    if way == "login":
        for verb, *flags in OTHER_COMMANDS:
            job.start(*flags, verb=verb).exits(0)
    assert provider.stats.billed == 20
    assert b"hunter2" not in everything_in(job.output.folder) + everything_in(rig.logs)
    assert "hunter2" not in repr(JobFile(job.file).job())


def test_no_worker_is_given_the_password(server, rig, job, provider):
    redis = Redis(rig)
    redis.worker_process().ready()
    job.edit(input=server.url, read={"query": TICKETS})
    run = provider.stall(job, *redis.flags, after=5)
    under_way = everything_in(job.output.folder)
    provider.release()
    run.exits(0)
    assert server.url_without_password.encode() in under_way
    assert b"hunter2" not in under_way + everything_in(rig.logs)


def test_an_output_folder_alone_needs_the_password_from_the_environment(server, rig, job):
    job.edit(input=server.url, read={"query": TICKETS})
    job.run()

    def command(verb, *flags, exits):
        return rig.start(ROWCALL, verb, job.output.folder, *flags).exits(exits).said

    assert "20 ok" in command("status", exits=0)
    assert "Only its result is known" in command("show", "3", exits=0)
    assert "Set PGPASSWORD" in command("status", "--snapshot", exits=2)
    assert "none were dropped" in command("clean", "--unused", "--yes", exits=2)
    rig.environment["PGPASSWORD"] = PASSWORD
    assert "Ticket #3#" in command("show", "3", exits=0)
    command("status", "--snapshot", exits=0)


def test_a_night_pays_for_the_rows_that_changed(server, job, provider):
    server.sql(f"CREATE TABLE nights AS {TICKETS}")
    job.edit(input=server.url, read={"query": "SELECT * FROM nights ORDER BY id"}, key="id")
    job.run()
    server.sql("""
        DELETE FROM nights WHERE id = 0;
        UPDATE nights SET text = text || ' again' WHERE id = 5;
        INSERT INTO nights VALUES (20, 'Ticket #20#');
    """)
    job.run()
    assert job.output.results["ref"].to_list() == list(range(1, 21))
    assert provider.stats.billed == 22


def test_ctrl_c_cancels_a_slow_query(server, job):
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    job.edit(input=server.url, read={"query": "SELECT pg_sleep(600)::text AS text"})
    run = job.start()
    run.until(lambda: server.sql(sleeping) == "1", "the query")
    run.signal(signal.SIGINT)
    run.exits(130)
    assert server.sql(sleeping) == "0"


def test_cancelling_a_run_in_python_cancels_a_slow_query(server, job):
    job.edit(input=server.url, read={"query": "SELECT pg_sleep(600)::text AS text"})

    async def until_sleeping(queries):
        sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
        while int(server.sql(sleeping)) != queries:
            await asyncio.sleep(0.05)

    async def start_and_cancel():
        run = asyncio.create_task(rowcall.arun(job.file))
        await until_sleeping(1)
        run.cancel()
        await until_sleeping(0)
        await asyncio.wait([run])
        return run

    assert asyncio.run(asyncio.wait_for(start_and_cancel(), 30)).cancelled()
