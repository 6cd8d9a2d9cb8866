"""The vendors' own settings, keys from each source, and what is refused before a request."""

import keyring
import pytest
from keyring.backend import KeyringBackend
from keyring.backends import fail

from rowcall.errors import JobError
from rowcall.providers import (
    Message,
    Model,
    Request,
    api_of,
    check,
    effective_settings,
    key_variable,
    preview,
    read_key,
)
from rowcall.providers.remote import wire_for

CLAUDE = {"provider": "anthropic", "name": "claude-haiku-4-5"}
CLEF = {"provider": "ollama", "name": "clef-flash:9b"}
PICKER = {"provider": "local", "name": "Xenova/all-MiniLM-L6-v2"}


def headers(**given):
    model = Model(**given)
    return wire_for(model, model.urls[0], None).headers()


class Ring(KeyringBackend):
    priority = 0

    def get_password(self, service, username):
        return "sk-ring" if (service, username) == ("work", "rowcall") else None

    def set_password(self, service, username, password):
        raise NotImplementedError


def test_a_key_given_as_an_argument_is_sent_but_never_written():
    model = Model(name="m", api_key="sk-hush")
    assert read_key(model.replace(seed=1), model.urls[0]) == "sk-hush"
    assert model.identity() == Model(name="m").identity()
    assert "hush" not in f"{model!r} {model.public()} {model.model_dump_json()}"
    assert "api_key" not in model.model_dump()


def test_a_key_comes_from_the_keyring_or_the_error_says_how_to_store_it(monkeypatch):
    model = Model(name="m", keyring_service="work")
    (url,) = model.urls
    monkeypatch.setattr(keyring.core, "_keyring_backend", Ring())
    assert (read_key(model, url), key_variable(model, url)) == ("sk-ring", "keyring:work")
    with pytest.raises(JobError, match="keyring set home rowcall"):
        read_key(model.replace(keyring_service="home"), url)
    monkeypatch.setattr(keyring.core, "_keyring_backend", fail.Keyring())
    with pytest.raises(JobError, match="keyring cannot be read"):
        read_key(model, url)


def test_vendors_settings_reach_their_headers_and_bodies():
    sent = headers(name="m", organization="org-1", project="proj-1")
    assert (sent["openai-organization"], sent["openai-project"]) == ("org-1", "proj-1")
    sent = headers(**CLAUDE, betas="new", fallbacks="default", api_version="2026-10-21")
    assert sent["anthropic-beta"] == "new,server-side-fallback-2026-07-01"
    assert sent["anthropic-version"] == "2026-10-21"
    assert "temperature" not in effective_settings(Model(**CLAUDE, api_version="2026-10-21"))
    routed = Model(
        provider="openrouter",
        name="a/b",
        zero_data_retention=True,
        extra_body={"provider": {"sort": "price"}},
    )
    body = preview(routed, Request([Message("user", "Hi")]))["body"]
    assert body["provider"] == {"zdr": True, "sort": "price"}


@pytest.mark.parametrize(
    ("given", "uses", "setting"),
    [
        (CLAUDE | {"logprobs": True}, {}, "logprobs"),
        (CLAUDE | {"api": "responses"}, {}, "api"),
        (CLAUDE | {"api_version": "2026-10-21", "top_k": 5}, {}, "top_k"),
        (CLAUDE | {"zero_data_retention": True}, {}, "zero_data_retention"),
        ({"name": "gpt-6-luna", "effort": "low", "top_logprobs": 5}, {}, "top_logprobs"),
        ({"name": "gpt-6-astra", "api": "chat"}, {"tools": True}, "api"),
        ({"name": "gpt-6-astra", "seed": 1}, {"tools": True}, "seed"),
        ({"name": "m", "betas": ["new"]}, {}, "betas"),
        (CLEF | {"temperature": 0.5}, {}, "temperature"),
        (CLEF, {"tools": True}, "name"),
    ],
)
def test_what_a_model_rejects_is_an_error_before_any_request(given, uses, setting):
    with pytest.raises(JobError) as caught:
        check(Model(**given), None, **uses)
    assert caught.value.place == (setting,)


@pytest.mark.parametrize(
    ("given", "plain", "with_tools"),
    [
        ({"name": "gpt-6-luna"}, "chat", "chat"),
        ({"name": "gpt-6-luna", "effort": "low"}, "chat", "responses"),
        ({"name": "gpt-5.5-pro"}, "responses", "responses"),
        ({"name": "gpt-next"}, "chat", "responses"),
        ({"name": "gpt-next", "base_url": "http://gpu/v1"}, "chat", "chat"),
        ({"provider": "openrouter", "name": "openai/gpt-6-astra"}, "chat", "chat"),
    ],
)
def test_the_responses_api_is_chosen_where_it_is_needed(given, plain, with_tools):
    model = Model(**given)
    check(model, None, tools=True)
    assert (api_of(model), api_of(model, tools=True)) == (plain, with_tools)


@pytest.mark.parametrize(
    "given",
    [
        CLEF,
        PICKER,
        {"provider": "openrouter", "name": "typesafe/jev-1.13"},
        {"provider": "typesafe", "name": "next"},
        {"provider": "ollama", "name": "next", "api": "decision"},
    ],
)
def test_a_decision_model_is_known_and_has_no_sampling(given):
    model = Model(**given)
    assert (model.decides, model.gives_logprobs, effective_settings(model)) == (True, False, {})


def test_a_token_in_a_list_of_the_body_is_not_previewed_or_quoted():
    servers = [{"name": "crm", "authorization_token": "hush-hush-123"}]
    model = Model(provider="anthropic", name="m", extra_body={"mcp_servers": servers})
    shown = preview(model, Request([Message("user", "Hi")]))["body"]["mcp_servers"]
    assert shown == [{"name": "crm", "authorization_token": "[hidden]"}]
    assert wire_for(model, model.urls[0], None).scrub("Bad hush-hush-123") == "Bad [hidden]"
