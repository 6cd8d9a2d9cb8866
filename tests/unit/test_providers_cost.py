"""Prices, the ceiling on a request's bill, estimates and the prompt cache."""

import genai_prices
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.providers import (
    Attachment,
    Message,
    Model,
    Price,
    Request,
    ToolCall,
    ToolSpec,
    Usage,
    caches_prefix,
    estimate_tokens,
    preview,
    price_of,
    worst_case,
)
from rowcall.providers.remote import wire_for

LONG = "Route the ticket. " * 400
HAIKU = Model(provider="anthropic", name="claude-haiku-5-5")
LUNA = Model(name="gpt-6-luna")
TURNS = [Message("user", "Example"), Message("assistant", "Answer"), Message("user", "Row")]


def body(model, system, shared, **rest):
    return preview(model, Request(TURNS, system, shared=shared, **rest))["body"]


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize("tokens", [1_000, 100_000, 100_001, 272_000, 272_001])
@pytest.mark.parametrize("model", [HAIKU, LUNA])
def test_a_cost_agrees_with_the_table_in_every_tier(model, tokens, batch):
    theirs = genai_prices.calc_price(
        genai_prices.Usage(
            input_tokens=tokens, output_tokens=50, cache_read_tokens=300, cache_write_tokens=200
        ),
        model.name,
        provider_id=model.provider,
        price_context={"processing": "batch"} if batch else None,
    )
    ours = price_of(model, batch=batch).of(Usage(tokens, 50, 300, cache_write_tokens=200))
    assert ours == pytest.approx(float(theirs.total_price))


def test_a_price_is_the_users_then_the_tables_and_otherwise_unknown():
    mine = LUNA.replace(price={"input": 2, "output": 8})
    assert price_of(mine, batch=True) == Price(input=1, output=4)
    assert price_of(LUNA.replace(base_url="http://localhost:8000/v1")) is None
    assert price_of(Model(name="no-such-model")) is None
    assert price_of(Model(provider="local", name="a/b")) == Price(input=0, output=0)
    assert price_of(Model(provider="typesafe", name="jev-latest")).output == 0
    assert (
        price_of(LUNA.replace(extra_body={"service_tier": "priority"})).input > price_of(LUNA).input
    )


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.sampled_from([HAIKU, LUNA]), st.text(min_size=1), st.text(), st.data())
def test_no_bill_passes_the_worst_case(model, text, system, data):
    call = ToolCall("1", "f", orjson.dumps({"a": text}).decode())
    turns = [
        Message("user", text, [Attachment("text/plain", text.encode() + b"\xff")]),
        Message("assistant", "", calls=[call]),
        Message("tool", text, calls=[call]),
    ]
    request = Request(turns, system, tools=[ToolSpec("f", text, {"type": "object"})])
    most = worst_case(model, request)
    assert most.input_tokens > len((5 * text + system).encode())
    assert most.output_tokens == 1024
    used = data.draw(st.integers(0, most.input_tokens))
    written = data.draw(st.integers(0, used))
    usage = Usage(used, 1024, data.draw(st.integers(0, used - written)), cache_write_tokens=written)
    assert price_of(model).of(usage) <= most.cost_usd * (1 + 1e-12)


def test_the_worst_case_follows_what_extra_body_does_to_the_cap():
    def output(**extra):
        return worst_case(LUNA.replace(extra_body=extra), Request(TURNS)).output_tokens

    assert output(max_completion_tokens=5000, n=3) == 15_000
    assert output(max_completion_tokens=None) > 1_000_000


def test_every_model_in_a_fallback_chain_is_reserved_and_billed_at_its_own_price():
    opus = HAIKU.replace(name="claude-opus-4-8")
    chained, request = HAIKU.replace(fallbacks=[opus.name]), Request(TURNS)
    apart = worst_case(HAIKU, request).cost_usd + worst_case(opus, request).cost_usd
    assert worst_case(chained, request).cost_usd >= apart
    assert worst_case(HAIKU.replace(fallbacks="default"), request).cost_usd is None
    tries = [{"model": m.name, "input_tokens": 100, "output_tokens": 10} for m in (HAIKU, opus)]
    reply = {"content": [], "usage": tries[1] | {"iterations": tries}}
    usage = wire_for(chained, chained.urls[0], None).decode(200, orjson.dumps(reply)).usage
    cost = sum(price_of(m).of(Usage(100, 10)) for m in (HAIKU, opus))
    assert usage == Usage(200, 20, cost_usd=pytest.approx(cost))


def test_an_image_is_estimated_by_its_pixels_and_a_pdf_by_its_pages():
    def tokens(attachment):
        return estimate_tokens(LUNA, Request([Message("user", "Hi", [attachment])]))

    assert 1_000 < tokens(Attachment("image/png", bytes(2_000_000), pixels=1_000_000)) < 2_000
    assert 15_000 < tokens(Attachment("application/pdf", b"%PDF", pages=10)) < 30_000


def test_anthropic_is_told_where_the_shared_prefix_ends():
    mark = {"cache_control": {"type": "ephemeral"}}
    assert body(HAIKU, LONG, 0)["system"] == [{"type": "text", "text": LONG} | mark]
    contents = [turn["content"] for turn in body(HAIKU, LONG, 2)["messages"]]
    assert contents == ["Example", [{"type": "text", "text": "Answer"} | mark], "Row"]
    assert body(HAIKU, None, 0, tools=[ToolSpec("f", LONG, {})])["tools"][0].items() >= mark.items()


def test_openai_caches_the_shared_prefix_and_never_a_rows_own_text():
    sent = body(LUNA, LONG, 2)
    assert sent["prompt_cache_options"] == {"mode": "explicit"}
    assert ["prompt_cache_breakpoint" in str(m) for m in sent["messages"]] == [0, 0, 1, 0]
    long_row = preview(LUNA, Request([Message("user", LONG)], "Short", shared=0))["body"]
    assert "prompt_cache_options" in long_row
    assert "breakpoint" not in str(long_row)


@pytest.mark.parametrize("model", [HAIKU, LUNA])
def test_nothing_is_cached_where_it_could_not_save(model):
    assert caches_prefix(model, Request(TURNS, LONG, shared=2))
    off = model.replace(prompt_cache=False)
    for asked, system, shared in [(model, "Short", 2), (model, LONG, None), (off, LONG, 2)]:
        assert not caches_prefix(asked, Request(TURNS, system, shared=shared))
        sent = str(body(asked, system, shared))
        assert "cache_control" not in sent
        assert "breakpoint" not in sent


def test_a_preview_holds_no_secret():
    model = Model(
        name="m",
        base_url="http://me:hush1@host/v1?k=hush2",
        api_key="hush3",
        extra_body={"api_key": "hush4"},
    )
    shown = preview(model, Request(TURNS))
    assert shown["url"] == "http://host/v1/chat/completions"
    assert "hush" not in str(shown)
