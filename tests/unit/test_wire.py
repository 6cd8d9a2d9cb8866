"""Plain requests in three wire formats: what is sent, and how every kind of reply is read."""

import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.errors import Failure, Kind, Throttled
from rowcall.providers import Allowance, Message, Model, Reply, Request, Usage
from rowcall.providers.credentials.kinds import FixedKey
from rowcall.providers.remote import wire_for
from rowcall.providers.wires.replies.rate_limits import (
    ANTHROPIC_LIMIT_HEADERS,
    OPENAI_LIMIT_HEADERS,
    read_quota,
    read_retry_after_s,
)
from rowcall.schema import Shape

KEY = "sk-test-0123456789abcdef"
CUSTOM = "http://127.0.0.1:8000/v1"
PROVIDERS = ("openai", "anthropic", "ollama")
TEAM = {"type": "string", "enum": ["billing", "bug"], "description": "Who should answer"}
SHAPE = Shape({"type": "object", "properties": {"team": TEAM}, "required": ["team"]})
ASKED = [{"role": "user", "content": "Hi"}]


def wire(provider, name="m", **given):
    model = Model(provider=provider, name=name, **given)
    return wire_for(model, model.urls[0], FixedKey(model, model.urls[0], KEY))


def sent(wire, shape=SHAPE):
    return orjson.loads(wire.encode(Request([Message("user", "Hi")], "Route.", shape)))


def decode(provider, body, status=200, **given):
    return wire(provider, **given).decode(status, orjson.dumps(body))


def chat(content, finish="stop", **rest):
    return {"choices": [{"message": {"content": content}, "finish_reason": finish}], **rest}


def error(message, **rest):
    return {"error": {"message": message, **rest}}


def test_openai_gets_a_strict_schema_and_the_cap_under_its_new_name():
    openai = wire("openai", "gpt-6-luna")
    schema = {"name": "answer", "strict": True, "schema": SHAPE.for_dialect("openai").schema}
    assert openai.url == "https://api.openai.com/v1/chat/completions"
    assert openai.headers()["authorization"] == f"Bearer {KEY}"
    assert sent(openai) == {
        "model": "gpt-6-luna",
        "max_completion_tokens": 1024,
        "reasoning_effort": "none",
        "store": False,
        "temperature": 0,
        "response_format": {"type": "json_schema", "json_schema": schema},
        "messages": [{"role": "system", "content": "Route."}, *ASKED],
    }


def test_a_compatible_server_gets_max_tokens_and_free_text_gets_no_schema():
    assert sent(wire("openai", base_url=CUSTOM), None) == {
        "model": "m",
        "max_tokens": 1024,
        "temperature": 0,
        "messages": [{"role": "system", "content": "Route."}, *ASKED],
    }


@pytest.mark.parametrize("provider", PROVIDERS)
def test_meanings_reach_a_custom_server_in_the_system_text(provider):
    def system(**given):
        body = sent(wire(provider, base_url=CUSTOM, **given))
        return body.get("system") or body["messages"][0]["content"]

    assert system().startswith("Route.\n\n")
    assert "Who should answer" in system()
    assert system(schema_in_prompt=False) == "Route."


def test_ollama_is_told_never_to_cut_a_prompt():
    body = sent(wire("ollama", num_ctx=8192, keep_alive=0, extra_body={"options": {"min_p": 1}}))
    assert [body[name] for name in ("truncate", "shift", "stream", "think")] == [False] * 4
    assert body["options"] == {"num_ctx": 8192, "temperature": 0, "num_predict": 1024, "min_p": 1}
    assert (body["keep_alive"], body["format"]) == (0, SHAPE.for_dialect("grammar").schema)


@pytest.mark.parametrize(
    ("name", "version", "thinking"),
    [
        ("claude-haiku-4-5", "2023-06-01", None),
        ("claude-haiku-5-5", "2026-10-21", {"type": "disabled"}),
        ("claude-sonnet-5-5", "2026-10-21", {"type": "between_tools"}),
        ("claude-opus-5-6", "2026-10-21", None),
        ("claude-unheard-of", "2026-10-21", None),
    ],
)
def test_anthropic_gets_the_version_and_thinking_that_the_model_takes(name, version, thinking):
    claude = wire("anthropic", name)
    body, headers = sent(claude), claude.headers()
    assert (headers["anthropic-version"], headers["x-api-key"]) == (version, KEY)
    assert ("temperature" in body) == (version == "2023-06-01")
    assert (body.get("thinking"), body["system"], body["messages"]) == (thinking, "Route.", ASKED)
    assert body["output_config"]["format"]["schema"] == SHAPE.for_dialect("anthropic").schema


def test_an_unknown_model_on_an_anthropic_compatible_server_answers_through_a_tool():
    body = sent(wire("anthropic", base_url=CUSTOM))
    assert body["tool_choice"] == {"type": "tool", "name": "answer"}
    assert "output_config" not in body
    block = {"type": "tool_use", "name": "answer", "input": {"team": "bug"}}
    assert decode("anthropic", {"content": [block]}).text == '{"team":"bug"}'


def test_usage_is_totalled_and_priced():
    price = {"input": 2, "output": 10, "cached_input": 1}
    expected = Usage(100, 20, 60, 5, pytest.approx((40 * 2 + 60 + 200) / 1e6))
    used = {
        "prompt_tokens": 100,
        "completion_tokens": 20,
        "prompt_tokens_details": {"cached_tokens": 60},
        "completion_tokens_details": {"reasoning_tokens": 5},
    }
    assert decode("openai", chat("a", usage=used, model="m-1"), price=price) == Reply(
        "a", "m-1", expected
    )
    assert decode("openai", chat("a", usage=used | {"cost": 3}), price=price).usage.cost_usd == 3
    assert decode("openai", chat("a", usage=used)).usage.cost_usd is None
    used = {
        "input_tokens": 30,
        "cache_creation_input_tokens": 10,
        "cache_read_input_tokens": 60,
        "output_tokens": 20,
        "output_tokens_details": {"thinking_tokens": 5},
    }
    written = Usage(100, 20, 60, 5, pytest.approx((30 * 2 + 10 * 2.5 + 60 + 200) / 1e6), 10)
    content = [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "a"}]
    assert decode("anthropic", {"content": content, "usage": used}, price=price) == Reply(
        "a", "m", written, reasoning="Hm"
    )


@pytest.mark.parametrize("used", [None, [], {"prompt_tokens": "9", "completion_tokens": 1e30}])
def test_odd_usage_costs_no_answer_and_is_not_taken_as_free(used):
    reply = decode("openai", chat("a", usage=used), price={"input": 1, "output": 1})
    assert reply == Reply("a", "m", Usage())


@pytest.mark.parametrize(
    ("provider", "body", "stop", "reason"),
    [
        ("openai", chat(None, "length"), "truncated", "length"),
        ("openai", {"choices": [{"finish_reason": "content_filter"}]}, "refusal", "content_filter"),
        ("openai", {"choices": [{"message": {"refusal": f"No {KEY}"}}]}, "refusal", "No [hidden]"),
        ("anthropic", {"content": [], "stop_reason": "max_tokens"}, "truncated", "max_tokens"),
        (
            "anthropic",
            {"content": [], "stop_reason": "refusal", "stop_details": {"category": "bio"}},
            "refusal",
            "refusal",
        ),
        ("anthropic", {"content": "{}", "stop_reason": "schema_enforcement_failed"}, "done", ""),
        ("ollama", {"message": {}, "done_reason": "length"}, "truncated", "length"),
    ],
)
def test_a_billed_reply_with_no_answer_says_why(provider, body, stop, reason):
    category = "bio" if "stop_details" in body else None
    assert decode(provider, body) == Reply("", "m", Usage(), stop, reason, category)


@pytest.mark.parametrize(
    ("content", "answer"),
    [
        ('<think>Maybe {"a":1}</think>\n{"a":2}', '{"a":2}'),
        ("\n<think>never closed", ""),
        ("opened by the template\n</think>\n\nyes", "yes"),
        ('{"a":"<think>x</think>"}', '{"a":"<think>x</think>"}'),
        ('{"a":"x\\n</think>"}', '{"a":"x\\n</think>"}'),
        ("It ends with </think>.", "It ends with </think>."),
    ],
)
def test_leaked_reasoning_is_not_the_answer(content, answer):
    assert decode("openai", chat(content)).text == answer


@pytest.mark.parametrize(
    ("status", "body", "kind"),
    [
        (500, error("oops"), Kind.SERVER),
        (529, error("Overloaded"), Kind.SERVER),
        (408, "slow", Kind.SERVER),
        (200, error("upstream died", code=502), Kind.SERVER),
        (200, chat("half", "error"), Kind.SERVER),
        (200, {"choices": []}, Kind.TRANSPORT),
        (200, chat({"team": "bug"}), Kind.TRANSPORT),
        (400, error("'max_tokens' is too large: the maximum context length is 9"), Kind.REJECTED),
        (400, {"error": "the input length exceeds the context length"}, Kind.REJECTED),
        (400, error("Cannot read 'the schema of my temperature log'"), Kind.REJECTED),
        (400, error("Cannot read 'Declined for insufficient funds'"), Kind.REJECTED),
        (500, error("Failed to parse 'your credit balance'"), Kind.SERVER),
        (413, "", Kind.REJECTED),
        (429, error("Request too large for m on tokens per min"), Kind.REJECTED),
        (400, error("Filtered", code="content_filter"), Kind.REFUSAL),
        (403, error("Your input was flagged", code=403), Kind.REFUSAL),
        (403, "Forbidden", Kind.SERVER),
        (403, "<html>You don't have permission to access this resource", Kind.SERVER),
    ],
)
def test_a_failure_of_one_request_is_a_value(status, body, kind):
    failure = decode("openai", body, status)
    assert failure.kind == kind
    assert type(failure) is Failure or not failure.blames_the_job


@pytest.mark.parametrize(
    ("status", "body"),
    [
        (429, error("Rate limit reached. Add a payment method.", code="rate_limit_exceeded")),
        (429, [error("You exceeded your current quota", code=429, status="RESOURCE_EXHAUSTED")]),
        (200, error("Slow down", code=429)),
        (
            402,
            error("Low credit balance", metadata={"limit_source": "openrouter_in_flight_budget"}),
        ),
    ],
)
def test_a_rate_limit_is_not_mistaken_for_spent_credit(status, body):
    assert isinstance(decode("openai", body, status), Throttled)


@pytest.mark.parametrize(
    ("provider", "status", "body", "remedy"),
    [
        ("openai", 401, error(f"Incorrect API key {KEY}"), "OPENAI_API_KEY"),
        ("gemini", 400, [error("API key not valid.")], "GEMINI_API_KEY"),
        ("vllm", 403, {"detail": "Not authenticated"}, "api_key_env"),
        ("anthropic", 403, error("No", type="permission_error"), "ANTHROPIC_API_KEY"),
        ("openai", 429, error("Over", type="insufficient_quota"), "credit"),
        ("openai", 429, error("Over", code="project_spend_limit_exceeded"), "credit"),
        ("openai", 429, error("Insufficient balance"), "credit"),
        ("anthropic", 400, error("Your credit balance is too low to access the API"), "credit"),
        ("openrouter", 400, error("Upstream", metadata={"raw": "Invalid schema"}), "schema"),
        ("openrouter", 200, error("Pay", code=402), "credit"),
        ("anthropic", 400, error("You have reached your specified API usage limits"), "credit"),
        (
            "anthropic",
            429,
            error("Over", details={"error_code": "enforced_spend_limit_reached"}),
            "credit",
        ),
        ("openai", 404, "<html>", "model.base_url"),
        ("ollama", 404, {"error": "model 'm' not found"}, "ollama pull m"),
        ("openai", 400, error("No.", param="temperature"), "settings"),
        ("openai", 400, error("Invalid schema for response_format 'answer'"), "schema"),
        ("anthropic", 400, error("max_tokens: 99999 > 64000"), "max_tokens"),
        ("ollama", 500, {"error": "invalid JSON schema in format"}, "schema"),
    ],
)
def test_trouble_with_the_job_pauses_it_with_a_remedy(provider, status, body, remedy):
    declined = decode(provider, body, status)
    assert declined.blames_the_job
    assert remedy in str(declined.pause)
    assert KEY not in f"{declined} {declined.pause}"


NAMES = st.sampled_from(
    [
        *("choices", "message", "content", "error", "usage", "type", "text", "model", "code"),
        *("finish_reason", "stop_reason", "refusal", "details", "cost", "prompt_tokens"),
    ]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 2**63) | st.floats() | NAMES | st.just(KEY),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=8,
)
NEARLY_RIGHT = st.builds(
    lambda a, b: chat(a, b, usage=b, stop_reason=b, message={"content": a}) | {"content": a},
    JSON,
    JSON,
)
WIRES = [wire(provider) for provider in PROVIDERS]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from([200, 400, 429, 500]), (JSON | NEARLY_RIGHT).map(orjson.dumps) | st.binary())
def test_any_reply_at_all_is_an_outcome_that_can_be_stored(status, body):
    for each in WIRES:
        outcome = each.decode(status, body)
        if isinstance(outcome, Reply):
            assert status == 200
            assert type(outcome.text) is type(outcome.reason) is type(outcome.model) is str
        else:
            assert KEY.encode() not in str(outcome).encode()


def test_limit_headers_are_read_in_each_vendors_spelling():
    headers = {
        "x-ratelimit-limit-requests": "nan",
        "x-ratelimit-limit-tokens": "900",
        "x-ratelimit-limit-project-tokens": "600",
        "x-ratelimit-remaining-project-tokens": "0",
        "x-ratelimit-reset-project-tokens": "1m2.5s",
        "anthropic-ratelimit-output-tokens-limit": "80",
        "anthropic-ratelimit-output-tokens-reset": "1970-01-01T00:00:13Z",
    }
    assert read_quota(headers.get, OPENAI_LIMIT_HEADERS) == {"tokens": Allowance(600, 0)}
    assert read_quota(headers.get, ANTHROPIC_LIMIT_HEADERS) == {"output_tokens": (80, None)}


@pytest.mark.parametrize(
    ("headers", "wait_s"),
    [
        ({"retry-after": "1.5"}, 1.5),
        ({"retry-after": "1", "retry-after-ms": "20"}, 0.02),
        ({"retry-after": "Thu, 01 Jan 1970 00:00:17 GMT"}, 7),
        ({"retry-after": "1970-01-01T00:00:13Z"}, 3),
        ({"retry-after": "1m2.5s"}, 62.5),
        ({"retry-after": "999999999"}, 3600),
        ({"retry-after": "-1"}, None),
        ({"retry-after": "soon: maybe"}, None),
        ({}, None),
    ],
)
def test_retry_after_is_read_in_every_form_and_bounded(headers, wait_s):
    assert read_retry_after_s(headers.get, 10) == wait_s
