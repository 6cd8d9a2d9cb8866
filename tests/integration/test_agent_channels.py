"""What an agent keeps between calls, and when it lets go of it."""

import asyncio
import contextvars
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import psutil
import pydantic
import pytest

import rowcall
from rowcall.testing import FakeModel, failure, tool_call
from testbed.fake import FakeProvider
from tests.support import model_servers


def ports(vendor):
    """The local port of each connection that this process has open to the fake provider."""
    server = urlsplit(vendor.model()["base_url"]).port
    connections = psutil.Process().net_connections()
    return {each.laddr.port for each in connections if each.raddr and each.raddr.port == server}


def wait_until(condition, seconds=3):
    """By default, for less time than an idle connection takes to close by itself."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_one_connection_serves_every_thread_and_loop(vendor):
    with rowcall.Agent(vendor.model()) as agent:
        agent.ask("Hi")
        first = ports(vendor)
        asyncio.run(agent.aask("Hi"))
        asyncio.run(agent.aask("Hi", system="Other"))
        with ThreadPoolExecutor(1) as pool:
            pool.submit(agent.ask, "Hi", on_request_end=lambda _: None).result()
        assert (len(first), ports(vendor)) == (1, first)
    wait_until(lambda: not ports(vendor))
    assert agent.ask("SAY Again").text == "Again"


def test_dropped_agents_pass_one_connection_on_and_leave_no_thread(vendor):
    rowcall.Agent(vendor.model()).ask("Hi")
    first, threads = ports(vendor), threading.active_count()
    gc.disable()
    try:
        for _ in range(20):
            rowcall.Agent(vendor.model()).ask("Hi")
        assert (len(first), ports(vendor)) == (1, first)
        for seed in range(20):
            list(rowcall.Agent(vendor.model(), seed=seed).stream("Hi"))
        wait_until(lambda: len(ports(vendor)) <= 4 and threading.active_count() <= threads)
    finally:
        gc.enable()
    wait_until(lambda: not ports(vendor), seconds=15)


def test_closing_an_agent_leaves_the_connection_to_another_that_uses_it(vendor):
    with rowcall.Agent(vendor.model()) as other:
        with rowcall.Agent(vendor.model()) as agent:
            agent.ask("Hi")
            other.ask("Hi")
            first = ports(vendor)
        other.ask("Hi")
        assert (len(first), ports(vendor)) == (1, first)
    wait_until(lambda: not ports(vendor))


def test_a_new_agent_reads_its_key_and_headers_again(vendor, monkeypatch):
    settings = {"api_key_env": "MY_KEY", "extra_headers": {"team": {"env": "MY_TEAM"}}}
    for key, team in [("sk-old", "red"), ("sk-new", "red"), ("sk-new", "blue")]:
        monkeypatch.setenv("MY_KEY", key)
        monkeypatch.setenv("MY_TEAM", team)
        rowcall.Agent(vendor.model(), **settings).ask("Hi")
        headers = vendor.requests[-1].headers
        assert (headers["authorization"], headers["team"]) == (f"Bearer {key}", team)
    for key in ("sk-one", "sk-two"):
        rowcall.Agent(vendor.model(), api_key=key).ask("Hi")
        assert vendor.requests[-1].headers["authorization"] == f"Bearer {key}"


def test_a_change_to_one_agents_mapping_reaches_no_other_agent(vendor):
    body = {"metadata": {"team": "red"}}
    rowcall.Agent(vendor.model() | {"extra_body": body})
    body["metadata"]["team"] = "blue"
    rowcall.Agent(vendor.model() | {"extra_body": {"metadata": {"team": "red"}}}).ask("Hi")
    assert vendor.requests[-1].body["metadata"] == {"team": "red"}


def test_pydantic_models_of_one_name_are_told_apart(vendor):
    for field in ("a", "b"):
        kind = pydantic.create_model("Kind", **{field: (int, 0)})
        assert type(rowcall.Agent(vendor.model(), schema=kind).ask("SAY {}").value) is kind


def test_overrides_do_not_pile_up_connections(vendor):
    agent = rowcall.Agent(vendor.model())
    for seed in range(20):
        agent.ask("Hi", seed=seed)
    wait_until(lambda: len(ports(vendor)) <= 4)


def test_calls_from_all_threads_share_the_limits_and_the_memory():
    in_flight, peaks = [], []

    async def slow(request):
        in_flight.append(request)
        peaks.append(len(in_flight))
        await asyncio.sleep(0.02)
        in_flight.remove(request)

    agent = rowcall.Agent(FakeModel(slow), limits={"concurrency": 2}, memory=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: asyncio.run(agent.aask(n)), "abcdefghijklmnop"))
    assert (max(peaks), len(agent.messages)) == (2, 32)


def test_a_tool_can_ask_its_own_agent_and_block_while_it_does():
    async def consult() -> str:
        return agent.ask("Inner", tools=None).text

    model = FakeModel({"Outer": [tool_call("consult"), "Done"], "Inner": "Advice"})
    agent = rowcall.Agent(model, tools=[consult], limits={"concurrency": 1})
    assert agent.ask("Outer").text == "Done"
    assert model.requests[-1].messages[-1].text == "Advice"


def test_async_code_of_the_callers_runs_on_its_loop_and_in_its_context():
    user, seen = contextvars.ContextVar("user"), []

    async def hook(reply):
        seen.append((asyncio.get_running_loop(), user.get()))

    async def ask():
        user.set("me")
        async with rowcall.Agent(FakeModel(), on_request_end=hook) as agent:
            await agent.aask("Hi")
        assert seen == [(asyncio.get_running_loop(), "me")]

    asyncio.run(ask())


def test_a_pause_fails_its_own_call_and_neither_those_that_wait_nor_later_ones():
    async def script(request):
        await asyncio.sleep(0.02)
        assert request.prompt != "Bad"

    agent = rowcall.Agent(FakeModel(script), limits={"concurrency": 1})

    async def together():
        return await asyncio.gather(*map(agent.aask, ["Bad", "a", "b"]), return_exceptions=True)

    assert list(map(type, asyncio.run(together()))) == [rowcall.Paused, *[rowcall.Answer] * 2]
    assert agent.ask("Later").text == "fake"


def test_many_refusals_do_not_pause_an_agent():
    agent = rowcall.Agent(FakeModel(lambda request: failure("refusal")))
    for _ in range(250):
        with pytest.raises(rowcall.Unanswered):
            agent.ask("Hi")


def test_a_server_that_has_stopped_is_reported_at_once():
    with FakeProvider() as vendor:
        agent = rowcall.Agent(vendor.model(), limits={"outage": 20})
        agent.ask("Hi")
    with pytest.raises(rowcall.Paused, match="Nothing answers"):
        agent.ask("Hi")


def test_a_key_that_was_replaced_is_not_used_again(vendor, monkeypatch):
    agent = rowcall.Agent(vendor.model(), api_key_env="MY_KEY")
    for key in ("sk-old", "sk-new"):
        monkeypatch.setenv("MY_KEY", key)
        agent.ask("Hi")
        assert vendor.requests[-1].headers["authorization"] == f"Bearer {key}"


def test_closing_lets_a_request_in_flight_end():
    arrived, closed = threading.Event(), threading.Event()

    async def script(request):
        arrived.set()
        await asyncio.to_thread(closed.wait, 30)

    agent = rowcall.Agent(FakeModel(script))
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(agent.ask, "Hi")
        arrived.wait(30)
        agent.close()
        closed.set()
        assert asking.result().text == "fake"


def test_a_mapping_that_changes_between_calls_is_read_again():
    agent, fields = rowcall.Agent(FakeModel()), {"a": "string"}
    agent.ask("Hi", fields=fields)
    fields["b"] = "integer"
    assert agent.ask("Hi", fields=fields).value == {"a": "fake", "b": 0}


@pytest.mark.real_model
def test_an_embedded_model_is_loaded_once_and_unloaded_on_close():
    def listening():
        return {c.laddr.port for c in psutil.Process().net_connections() if c.status == "LISTEN"}

    before = listening()
    with rowcall.Agent(f"local/{model_servers.gguf()}", fields={"yes": "boolean"}) as agent:
        agent.ask("Is snow white?")
        loaded = listening()
        asyncio.run(agent.aask("Is coal white?"))
        assert listening() == loaded != before
    wait_until(lambda: listening() == before)
