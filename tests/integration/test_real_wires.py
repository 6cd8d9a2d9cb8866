"""Streams and log probabilities from real Ollama and llama-server, on each route they serve."""

import asyncio

import pytest

from rowcall.providers import Message, Model, Request, check_model, connect, list_models
from tests.support import model_servers
from tests.support.model_servers import MODEL

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module", params=["ollama", "llama_server"])
def routes(request):
    with getattr(model_servers, request.param)() as base_url:
        given = {"name": MODEL, "base_url": base_url, "max_tokens": 6}
        compatible = given | {"base_url": base_url.removesuffix("/v1") + "/v1"}
        own = Model(provider="ollama" if request.param == "ollama" else "openai", **given)
        yield {
            "own": own.replace(top_logprobs=3),
            "responses": Model(api="responses", **compatible),
            "messages": Model(provider="anthropic", **compatible),
        }


@pytest.mark.parametrize("route", ["own", "responses", "messages"])
def test_a_real_stream_adds_up_to_its_reply(routes, route):
    chunks = []

    async def ask():
        (endpoint,) = connect(routes[route], timeout_s=120)
        exchange = await endpoint.send(Request([Message("user", "Hi")], on_chunk=chunks.append))
        await endpoint.close()
        return exchange.outcome

    reply = asyncio.run(ask())
    assert len(chunks) > 1
    assert "".join(chunk.text for chunk in chunks) == reply.text
    assert min(reply.usage.input_tokens, reply.usage.output_tokens) > 0
    if route == "own":
        assert "".join(token.text for token in reply.tokens) == reply.text
        assert len(reply.tokens[0].top) == 3


def test_a_real_server_lists_its_model(routes):
    own = routes["own"]
    (listed,) = list_models(own.provider, base_url=own.base_url)
    assert MODEL in check_model(own.replace(name=listed.name)).name
