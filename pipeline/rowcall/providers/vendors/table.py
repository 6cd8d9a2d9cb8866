"""Who serves models, where, and with which quirks. A compatible vendor is one more entry."""

from __future__ import annotations

from typing import Any

from rowcall.providers.vendors.tiers import GEMINI_TIERS, OPENAI_TIERS, UNDISCOUNTED_FLEX
from rowcall.providers.vendors.vendor import Vendor

_CLAUDE_SETTINGS = ("api_version", "betas", "citations")
_GPT = r"gpt-(?!oss)"


def _with_claude(cloud: Vendor, **differences: Any) -> Vendor:
    """A cloud's entry for Claude, which it serves over Messages."""
    return cloud._replace(
        wire="messages",
        dialect="anthropic",
        catalog=None,
        own_settings=(*cloud.own_settings, *_CLAUDE_SETTINGS),
        has_embeddings=False,
        gives_logprobs=False,
        accounting="used",
        shows_schema=True,
        may_reject_sampling=True,
        max_temperature=1,
        **differences,
    )


# What holds for OpenAI's models, whoever serves them.
_OPENAI_MODELS: dict[str, Any] = {
    "openai_api": True,
    "caches_unasked": True,
    "shows_schema": True,
    "may_reject_sampling": True,
}
_AZURE = Vendor(
    base_path="/openai/v1",
    key_env="AZURE_OPENAI_API_KEY",
    key_header="api-key",
    sign_in="azure",
    hosts=("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
    documents="responses",
    cap_name="max_completion_tokens",
    accounting="sum",
    tiers=OPENAI_TIERS,
    batch_api="azure",
    price_id="azure",
    tiers_as="openai",
    dearest_tier="priority",
    regional_markup=1.2,  # the dearest data zone; no reply says whether one served
    **_OPENAI_MODELS,
)
# Foundry's models of other makers, which have the address of Azure's but not OpenAI's rules.
_FOUNDRY = Vendor(
    base_path=_AZURE.base_path,
    key_env=_AZURE.key_env,
    key_header=_AZURE.key_header,
    sign_in="azure",
    hosts=_AZURE.hosts[::-1],  # the first is the one that messages show
    documents=None,
    catalog=None,  # its list has the models that could be deployed, not the deployments
    accounting="sum",
    price_id="azure",
    regional_markup=_AZURE.regional_markup,
)

_MANTLE = "https://bedrock-mantle.{region}.api.aws"
_BEDROCK = Vendor(
    base_url=f"{_MANTLE}/v1",
    location_env={"region": ("AWS_REGION", "AWS_DEFAULT_REGION")},
    key_env="AWS_BEARER_TOKEN_BEDROCK",
    sign_in="aws",
    hosts=("bedrock-mantle.{region}.api.aws",),
    documents=None,
    own_settings=("region",),
    has_embeddings=False,
    price_id="aws",
    price_names=("{name}", "{name}-v1:0", "{name}-1:0", "openai.{bare}"),
    region_in="address",
)
_BEDROCK_CLAUDE = _with_claude(
    _BEDROCK,
    base_url=f"{_MANTLE}/anthropic/v1",
    # It refuses `output_config.format`, and the newest models refuse a forced tool.
    structured_output="prompt",
    # Its prices are Anthropic's, whose part of the table knows each model under all its names.
    price_id="anthropic",
    price_names=("{bare}",),
    regional_markup=1.1,  # overstates the cost of Claude before 4.5, which has no such premium
)

_LOCATION = "https://{region}-aiplatform.googleapis.com/v1/projects/{project}/locations/{region}"
_VERTEX = Vendor(
    base_url=f"{_LOCATION}/endpoints/openapi",
    region_hosts={
        "global": "aiplatform.googleapis.com",
        "us": "aiplatform.us.rep.googleapis.com",
        "eu": "aiplatform.eu.rep.googleapis.com",
    },
    location_env={
        "region": ("GOOGLE_CLOUD_LOCATION", "CLOUD_ML_REGION"),
        "project": ("GOOGLE_CLOUD_PROJECT", "ANTHROPIC_VERTEX_PROJECT_ID"),
    },
    sign_in="google",
    hosts=(
        "aiplatform.googleapis.com",
        "{region}-aiplatform.googleapis.com",
        "aiplatform.{region}.rep.googleapis.com",
    ),
    documents=None,
    catalog=None,
    own_settings=("region", "project"),
    price_id="google",
    price_names=("{name}", "{bare}"),
    regional_markup=1.1,
    region_in="address",
)

_GROQ = Vendor(
    base_url="https://api.groq.com/openai/v1",
    key_env="GROQ_API_KEY",
    hosts=("api.groq.com",),
    documents=None,
    lacks=("top_k",),
    format_with_tools=False,
    has_embeddings=False,
    gives_logprobs=False,
    tiers=UNDISCOUNTED_FLEX,
    cap_name="max_completion_tokens",
    price_id="groq",
)
_DEEPSEEK = Vendor(
    base_url="https://api.deepseek.com",
    key_env="DEEPSEEK_API_KEY",
    hosts=("api.deepseek.com",),
    documents=None,
    lacks=("top_k", "seed"),
    structured_output="json",
    least_effort="none",
    thinking_fields=({"thinking": {"type": "disabled"}}, {"thinking": {"type": "enabled"}}),
    has_embeddings=False,
    caches_unasked=True,
    price_id="deepseek",
    dearest_hour_utc=2,
)
_XAI = Vendor(
    base_url="https://api.x.ai/v1",
    key_env="XAI_API_KEY",
    hosts=("api.x.ai",),
    documents=None,
    lacks=("top_k", "stop"),
    caches_unasked=True,
    gives_logprobs=False,  # its current models take the field, and return none
    cap_name="max_completion_tokens",
    price_id="x-ai",
)

VENDORS = {
    "openai": Vendor(
        base_url="https://api.openai.com/v1",
        key_env="OPENAI_API_KEY",
        hosts=("api.openai.com",),
        own_settings=("organization", "project"),
        id_headers={"organization": "openai-organization", "project": "openai-project"},
        generic=True,
        stores_chats=True,
        cap_name="max_completion_tokens",
        accounting="larger",
        tiers=OPENAI_TIERS,
        batch_api="openai",
        price_id="openai",
        tiers_as="openai",
        dearest_tier="priority",
        regional_markup=1.1,
        region_in="address",
        **_OPENAI_MODELS,
    ),
    "anthropic": Vendor(
        wire="messages",
        base_url="https://api.anthropic.com/v1",
        dialect="anthropic",
        key_env="ANTHROPIC_API_KEY",
        key_header="x-api-key",
        hosts=("api.anthropic.com",),
        catalog="anthropic",
        own_settings=(*_CLAUDE_SETTINGS, "workspace", "fallbacks"),
        id_headers={"workspace": "anthropic-workspace-id"},
        has_embeddings=False,
        max_temperature=1,
        generic=True,
        gives_logprobs=False,
        batch_api="anthropic",
        price_id="anthropic",
        regional_markup=1.1,
        region_in="reply",
        shows_schema=True,
        may_reject_sampling=True,
    ),
    "ollama": Vendor(
        wire="ollama",
        base_url="http://localhost:11434",
        dialect="grammar",
        start="Start Ollama with `ollama serve`, or set model.base_url.",
        catalog="ollama",
        own_settings=("capabilities",),
        has_decision_models=True,
        reports_capabilities=True,
        thinking_switch=True,
    ),
    "local": Vendor(
        embedded=True,
        dialect="grammar",
        start="The embedded server has stopped. Run again.",
        documents=None,
        thinking_switch=True,
    ),
    # OpenRouter silently drops what a route does not support, the schema included.
    "openrouter": Vendor(
        base_url="https://openrouter.ai/api/v1",
        key_env="OPENROUTER_API_KEY",
        hosts=("openrouter.ai",),
        own_settings=("zero_data_retention",),
        has_decision_models=True,
        router=True,
        tiers=UNDISCOUNTED_FLEX,
        price_id="openrouter",
    ),
    "typesafe": Vendor(
        wire="decision",
        base_url="https://api.typesafe.ai/v1",
        key_env="TYPESAFE_API_KEY",
        hosts=("api.typesafe.ai",),
        has_embeddings=False,
        options_per_choice=255,
        price_id="typesafe",
    ),
    "azure": _AZURE,
    "gemini": Vendor(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_env="GEMINI_API_KEY",
        hosts=("generativelanguage.googleapis.com",),
        documents="image_url",
        name_prefix="models/",
        caches_unasked=True,
        gives_logprobs=False,
        tiers=GEMINI_TIERS,
        price_id="google",
        shows_schema=True,
    ),
    "bedrock": _BEDROCK._replace(
        variants={
            r"^global\..*claude": _BEDROCK_CLAUDE._replace(regional_markup=1),
            "claude": _BEDROCK_CLAUDE,
            # Some of them are served on nothing but Responses.
            _GPT: _BEDROCK._replace(
                base_url=f"{_MANTLE}/openai/v1",
                catalog=None,
                documents="responses",
                prefers_responses=True,
                cap_name="max_completion_tokens",
                **_OPENAI_MODELS,
            ),
            "grok|gemma-4": _BEDROCK._replace(base_url=f"{_MANTLE}/openai/v1", catalog=None),
        }
    ),
    "vertex": _VERTEX._replace(
        variants={
            "claude": _with_claude(
                _VERTEX, base_url=f"{_LOCATION}/publishers/anthropic", model_in_address=True
            ),
            "gemini": _VERTEX._replace(
                publisher="google/",
                documents="image_url",
                lacks=("top_k",),
                caches_unasked=True,
                gives_logprobs=False,
                shows_schema=True,
            ),
            _GPT: _VERTEX._replace(
                base_url=f"{_LOCATION}/publishers/openai/v1",
                prefers_responses=True,
                price_id="openai",
                **_OPENAI_MODELS,
            ),
        }
    ),
    "foundry": _FOUNDRY._replace(
        variants={
            "claude": _with_claude(
                _FOUNDRY,
                base_path="/anthropic/v1",
                key_env="ANTHROPIC_FOUNDRY_API_KEY",
                key_header="x-api-key",
                regional_markup=1.1,
            ),
            rf"{_GPT}|^o\d|^text-embedding": _AZURE._replace(catalog=None),
        }
    ),
    "groq": _GROQ._replace(
        variants={
            "llama-3": _GROQ._replace(structured_output="json"),
            "qwen3": _GROQ._replace(
                least_effort="none",
                thinking_fields=({"reasoning_effort": "none"}, {"reasoning_effort": "default"}),
            ),
        }
    ),
    "together": Vendor(
        base_url="https://api.together.ai/v1",
        key_env="TOGETHER_API_KEY",
        hosts=("api.together.ai", "api.together.xyz"),
        documents=None,
        thinking_fields=({"reasoning": {"enabled": False}}, {"reasoning": {"enabled": True}}),
        gives_logprobs=False,  # it has its own, in another layout
        price_id="together",
    ),
    "deepseek": _DEEPSEEK._replace(variants={"reasoner": _DEEPSEEK._replace(least_effort=None)}),
    # Mistral refuses any field that it does not know.
    "mistral": Vendor(
        base_url="https://api.mistral.ai/v1",
        key_env="MISTRAL_API_KEY",
        hosts=("api.mistral.ai",),
        documents="document_url",
        field_names={"seed": "random_seed"},
        takes_stream_options=False,
        max_temperature=1.5,
        price_id="mistral",
    ),
    "xai": _XAI._replace(
        variants={
            "non-reasoning": _XAI._replace(lacks=("top_k",)),
            r"grok-4\.3\b": _XAI._replace(least_effort="none"),
            r"grok-4\.[5-7]\b": _XAI._replace(least_effort="low"),
        }
    ),
    "vllm": Vendor(
        base_url="http://localhost:8000/v1",
        dialect="grammar",
        start="Start vLLM with `vllm serve MODEL`, or set model.base_url.",
        thinking_switch=True,
        documents=None,
    ),
    "sglang": Vendor(
        base_url="http://localhost:30000/v1",
        dialect="grammar",
        start="Start SGLang with `sglang serve --model-path MODEL`, or set model.base_url.",
        thinking_switch=True,
        documents=None,
    ),
    "lmstudio": Vendor(
        base_url="http://localhost:1234/v1",
        dialect="grammar",
        start="Start LM Studio's server with `lms server start`, or set model.base_url.",
        documents=None,
    ),
    "apple": Vendor(
        base_url="http://127.0.0.1:1977/v1",
        start="Start the rtemis-afm bridge, or set model.base_url.",
        catalog="apple",
        gives_logprobs=False,
        documents=None,
    ),
}
