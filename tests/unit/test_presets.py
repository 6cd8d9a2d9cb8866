"""The clouds' and vendors' presets: their addresses, their quirks and their prices."""

from datetime import UTC, datetime

import genai_prices
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from rowcall.backends.cluster.worker.permissions import WorkerPermissions
from rowcall.errors import JobError
from rowcall.job import Job
from rowcall.providers import VENDORS, Attachment, Message, Model, Request, check, preview
from rowcall.providers.exchange import ToolSpec
from rowcall.providers.pricing.lookup import price_of
from rowcall.providers.remote import wire_for
from rowcall.schema import Shape, schema_from_fields

SHAPE = Shape(schema_from_fields({"team": ["billing", "bug"]}))
TURNS = [Message("user", "Row")]
BEDROCK = {"provider": "bedrock", "region": "eu-west-1"}
VERTEX = {"provider": "vertex", "region": "global", "project": "acme-1"}
FOUNDRY = {"provider": "foundry", "base_url": "https://acme.services.ai.azure.com"}


@pytest.fixture(autouse=True)
def no_location(monkeypatch):
    for vendor in VENDORS.values():
        for variables in vendor.location_env.values():
            for variable in variables:
                monkeypatch.delenv(variable, raising=False)


def sent(request=None, **model):
    return preview(Model(**model), request or Request(TURNS, shape=SHAPE))


@pytest.mark.parametrize("setting", ["region", "project"])
@pytest.mark.parametrize(
    "value",
    [
        "evil.test/",
        "evil.test#",
        "x@evil.test",
        "..",
        "a/b",
        "us-east-1.evil",
        "us-east-1\n",
        "{x}",
    ],
)
def test_a_location_that_could_change_the_address_is_refused(setting, value):
    with pytest.raises(ValidationError, match=setting):
        Model(**VERTEX | {"name": "m", setting: value})


LOCATIONS = st.lists(st.sampled_from(["us", "-east", "-1", "1", *"./:@#?\\%-"]), max_size=6)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(LOCATIONS, LOCATIONS, st.text(min_size=1, max_size=8))
def test_no_region_project_or_name_moves_a_request_from_its_cloud(region, project, name):
    for cloud in (VERTEX | {"project": "p" + "".join(project)}, BEDROCK):
        for place in ("".join(region), "us-east-1"):
            try:
                model = Model(**cloud | {"name": f"claude{name}", "region": place})
            except ValidationError:
                continue
            url = wire_for(model, model.urls[0], None).url
            assert model.vendor.owns(url)
            assert url.count("/") == (11 if "project" in cloud else 5)


@pytest.mark.parametrize(
    "host",
    ["bedrock-mantle.a.b.api.aws", "x.storage.googleapis.com", "aiplatform.googleapis.com.test"],
)
def test_another_host_of_a_cloud_is_not_its_model_service(host):
    assert not any(vendor.owns(f"https://{host}/v1") for vendor in VENDORS.values())


def test_the_location_is_read_once_from_the_clouds_variables(monkeypatch):
    with pytest.raises(ValidationError, match=r"model\.region, or in AWS_REGION"):
        Model.model_validate("bedrock/qwen.qwen3-32b")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    model = Model.model_validate("bedrock/qwen.qwen3-32b")
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    assert Model(**model.public()).urls == ["https://bedrock-mantle.eu-west-1.api.aws/v1"]
    assert model.identity() == {"provider": "bedrock", "name": "qwen.qwen3-32b"}


def test_googles_project_may_be_its_number():
    assert "/projects/123456789/" in sent(**VERTEX | {"project": 123456789}, name="m")["url"]


def test_a_model_that_a_cloud_does_not_find_may_be_in_another_region():
    model = Model(**BEDROCK, name="anthropic.claude-opus-5-6")
    error = b'{"error": {"type": "not_found_error", "message": "The model does not exist"}}'
    outcome = wire_for(model, model.urls[0], None).decode(404, error)
    assert "eu-west-1 (model.region)" in str(outcome.pause)


@pytest.mark.parametrize("address", [FOUNDRY["base_url"], "http://127.0.0.1:8000"])
def test_a_worker_sends_foundrys_key_only_where_its_operator_allows(address):
    model = Model(
        provider="foundry", name="claude", base_url=address, api_key_env="ANTHROPIC_FOUNDRY_API_KEY"
    )
    job = Job(input="in.csv", output="out", prompt="{{ text }}", model=model)
    with pytest.raises(JobError, match="--allow-key ANTHROPIC_FOUNDRY_API_KEY="):
        WorkerPermissions().check(job)


def test_googles_project_is_not_sent_as_openais():
    model = Model(**VERTEX, name="gpt-6-luna")
    assert "openai-project" not in wire_for(model, model.urls[0], None).headers()


@pytest.mark.parametrize("path", ["", "/", "/anthropic", "/anthropic/v1/messages"])
def test_foundrys_address_is_taken_as_the_portal_shows_it(path):
    model = FOUNDRY | {"base_url": FOUNDRY["base_url"] + path, "name": "Claude-Tickets"}
    assert sent(**model)["url"] == "https://acme.services.ai.azure.com/anthropic/v1/messages"


@pytest.mark.parametrize(
    ("model", "said"),
    [
        (FOUNDRY | {"base_url": f"{FOUNDRY['base_url']}/anthropic", "name": "d"}, "base_model"),
        (FOUNDRY | {"base_url": f"{FOUNDRY['base_url']}/openai/v1", "name": "claude"}, "this path"),
        (BEDROCK | {"name": "anthropic.claude-opus-5-6", "temperature": 0.5}, "not take 'temp"),
        (BEDROCK | {"name": "anthropic.claude-opus-5-6", "fallbacks": "default"}, "Only the"),
        (BEDROCK | {"name": "qwen.qwen3-32b", "betas": "b"}, "no setting 'betas'"),
        (VERTEX | {"name": "claude-haiku-4-5@20251001", "thinking": 5}, "at least 1024"),
        ({"provider": "groq", "name": "m", "logprobs": True}, "no log probabilities"),
        ({"provider": "groq", "name": "m", "region": "us-east-1"}, "no setting 'region'"),
        ({"provider": "deepseek", "name": "m", "seed": 1}, "no setting 'seed'"),
        ({"provider": "deepseek", "name": "m", "api": "embeddings"}, "no embeddings"),
        ({"provider": "mistral", "name": "m", "temperature": 1.8}, "0 to 1.5"),
        ({"provider": "xai", "name": "grok-4.7", "stop": "."}, "no setting 'stop'"),
    ],
)
def test_what_a_vendor_refuses_is_an_error_before_any_request(model, said):
    with pytest.raises(JobError, match=said):
        check(Model(**model), None)


@pytest.mark.parametrize(
    "model",
    [
        BEDROCK | {"name": "anthropic.claude-opus-5-6"},
        {"provider": "deepseek", "name": "deepseek-flash"},
    ],
)
def test_a_schema_that_a_vendor_cannot_enforce_is_described(model):
    body = sent(**model)["body"]
    assert "json_schema" not in str(body)
    assert "billing" in (body.get("system") or body["messages"][0]["content"])
    assert "json_schema" in str(sent(**model, structured_output="schema")["body"])


@pytest.mark.parametrize("version", [None, "vertex-2023-10-16"])
def test_sampling_on_vertex_goes_with_the_version_that_takes_it(version):
    body = sent(**VERTEX, name="claude-haiku-4-5@20251001", api_version=version)["body"]
    assert (body["anthropic_version"], body["temperature"]) == ("vertex-2023-10-16", 0)


@pytest.mark.parametrize(
    ("model", "asked", "fields"),
    [
        ("deepseek/deepseek-flash", {"thinking": True}, {"thinking": {"type": "enabled"}}),
        (
            "deepseek/deepseek-flash",
            {"effort": "max"},
            {"thinking": {"type": "enabled"}, "reasoning_effort": "max"},
        ),
        ("deepseek/deepseek-reasoner", {}, {}),
        ("groq/qwen/qwen3-32b", {"thinking": True}, {"reasoning_effort": "default"}),
        ("groq/qwen/qwen3.8-27b", {"effort": "high"}, {"reasoning_effort": "high"}),
        ("together/openai/gpt-oss-120b", {}, {"reasoning_effort": "low"}),
        ("together/moonshotai/Kimi-K3", {"effort": "none"}, {"reasoning": {"enabled": False}}),
        ("xai/grok-4.7", {}, {"reasoning_effort": "low"}),
        ("mistral/mistral-small-latest", {"thinking": False}, {"reasoning_effort": "none"}),
    ],
)
def test_reasoning_is_asked_for_in_each_vendors_words(model, asked, fields):
    provider, _, name = model.partition("/")
    body = sent(provider=provider, name=name, **asked)["body"]
    names = ("thinking", "reasoning", "reasoning_effort", "chat_template_kwargs")
    assert {name: body[name] for name in names if name in body} == fields


def test_groq_is_not_asked_for_json_beside_tools():
    request = Request(TURNS, shape=SHAPE, tools=[ToolSpec("look", "Look.", {"type": "object"})])
    body = sent(request, provider="groq", name="openai/gpt-oss-20b")["body"]
    assert body["response_format"] == {"type": "text"}
    assert "billing" in body["messages"][0]["content"]


def test_mistral_gets_its_own_part_for_a_pdf_and_no_stream_options():
    model = Model(provider="mistral", name="m")
    pdf = Message("user", "Hi", [Attachment("application/pdf", b"%PDF", "a.pdf")])
    body = orjson.loads(wire_for(model, model.urls[0], None).encode(Request([pdf], on_chunk=print)))
    assert body.keys() == {"model", "messages", "max_tokens", "temperature", "stream"}
    part = {"type": "document_url", "document_url": "data:application/pdf;base64,JVBERg=="}
    assert body["messages"][0]["content"][0] == part


def listed_input(vendor_id, name):
    usage = genai_prices.Usage(input_tokens=1000)
    return float(genai_prices.calc_price(usage, name, provider_id=vendor_id).input_price) * 1000


@pytest.mark.parametrize(
    ("model", "name", "listed", "markup"),
    [
        (BEDROCK, "anthropic.claude-opus-5-6", ("aws", "us.anthropic.claude-opus-5-6"), 1),
        (BEDROCK, "anthropic.claude-haiku-4-5", ("anthropic", "claude-haiku-4-5"), 1.1),
        (BEDROCK, "global.anthropic.claude-opus-4-6-v1", ("anthropic", "claude-opus-4-6"), 1),
        (
            BEDROCK,
            "us.anthropic.claude-haiku-4-5-20251001-v1:0",
            ("google", "claude-haiku-4-5"),
            1.1,
        ),
        (BEDROCK, "openai.gpt-6-luna", ("aws", "openai.gpt-6-luna"), 1),
        (BEDROCK, "openai.gpt-oss-120b", ("aws", "openai.gpt-oss-120b-1:0"), 1),
        (BEDROCK, "qwen.qwen3-32b", ("aws", "qwen.qwen3-32b-v1:0"), 1),
        (VERTEX, "claude-haiku-4-5@20251001", ("google", "claude-haiku-4-5"), 1),
        (VERTEX | {"region": "eu"}, "claude-opus-5-6", ("google", "claude-opus-5-6"), 1.1),
        (VERTEX, "google/gemini-3.8-flash", ("google", "gemini-3.8-flash"), 1),
        (FOUNDRY | {"base_model": "claude-haiku-5-5"}, "d", ("anthropic", "claude-haiku-5-5"), 1),
    ],
)
def test_a_clouds_spelling_of_a_model_finds_its_price(model, name, listed, markup):
    price = price_of(Model(**model, name=name))
    assert price.input == pytest.approx(listed_input(*listed) * markup)


def test_a_regions_price_holds_whatever_the_reply_says_of_the_region():
    model = Model(**BEDROCK, name="anthropic.claude-opus-5-6")
    usage = {"input_tokens": 1000, "output_tokens": 0, "inference_geo": "not_available"}
    reply = {"model": "claude-opus-5-6", "content": [], "stop_reason": "end_turn", "usage": usage}
    outcome = wire_for(model, model.urls[0], None).decode(200, orjson.dumps(reply))
    assert outcome.usage.cost_usd == pytest.approx(price_of(model).input / 1000)


def test_deepseek_is_priced_at_its_dearest_hour():
    now = datetime.now(UTC)
    usage = genai_prices.Usage(input_tokens=10**6)
    by_hour = [
        genai_prices.calc_price(
            usage, "deepseek-flash", genai_request_timestamp=now.replace(hour=hour)
        ).input_price
        for hour in range(24)
    ]
    price = price_of(Model(provider="deepseek", name="deepseek-flash"))
    assert price.input == pytest.approx(float(max(by_hour)))
