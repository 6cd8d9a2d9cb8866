"""Who serves models, where, and with which quirks. A compatible vendor is one more entry."""

from __future__ import annotations

from typing import Literal, NamedTuple
from urllib.parse import urlsplit

WireName = Literal["chat", "responses", "messages", "ollama", "decision"]


class Vendor(NamedTuple):
    wire: WireName = "chat"
    base_url: str | None = None
    dialect: Literal["openai", "anthropic", "grammar"] = "openai"
    key_env: str | None = None
    key_header: str | None = None  # None sends a bearer token
    hosts: tuple[str, ...] = ()  # where `key_env` may be sent, subdomains included
    start: str = "Check model.base_url, and that the server is running."
    reads_pdfs: bool = True
    # The rest hold on the vendor's own hosts only.
    cap_name: str = "max_tokens"
    accounting: Literal["used", "larger", "sum"] = "used"
    shows_schema: bool = False  # the model reads the schema, descriptions and all
    may_reject_sampling: bool = False  # so a model that we do not know is sent none
    price_id: str | None = None  # the vendor's name in the table of prices

    def owns(self, url: str) -> bool:
        """Whether the address is the vendor's own service, and not a compatible server."""
        parts = urlsplit(url)
        if parts.scheme != "https" or "\\" in parts.netloc:  # the client ends a host at a backslash
            return False
        return any(f".{parts.hostname}".endswith(f".{own}") for own in self.hosts)


VENDORS = {
    "openai": Vendor(
        base_url="https://api.openai.com/v1",
        key_env="OPENAI_API_KEY",
        hosts=("api.openai.com",),
        cap_name="max_completion_tokens",
        accounting="larger",
        price_id="openai",
        shows_schema=True,
        may_reject_sampling=True,
    ),
    "anthropic": Vendor(
        wire="messages",
        base_url="https://api.anthropic.com/v1",
        dialect="anthropic",
        key_env="ANTHROPIC_API_KEY",
        key_header="x-api-key",
        hosts=("api.anthropic.com",),
        price_id="anthropic",
        shows_schema=True,
        may_reject_sampling=True,
    ),
    "ollama": Vendor(
        wire="ollama",
        base_url="http://localhost:11434",
        dialect="grammar",
        start="Start Ollama with `ollama serve`, or set model.base_url.",
    ),
    "local": Vendor(
        dialect="grammar", start="The embedded server has stopped. Run again.", reads_pdfs=False
    ),
    # OpenRouter silently drops what a route does not support, the schema included.
    "openrouter": Vendor(
        base_url="https://openrouter.ai/api/v1",
        key_env="OPENROUTER_API_KEY",
        hosts=("openrouter.ai",),
        price_id="openrouter",
    ),
    "typesafe": Vendor(
        wire="decision",
        base_url="https://api.typesafe.ai/v1",
        key_env="TYPESAFE_API_KEY",
        hosts=("api.typesafe.ai",),
        price_id="typesafe",
    ),
    "azure": Vendor(
        key_env="AZURE_OPENAI_API_KEY",
        key_header="api-key",
        hosts=("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com"),
        cap_name="max_completion_tokens",
        accounting="sum",
        price_id="azure",
        shows_schema=True,
        may_reject_sampling=True,
    ),
    "gemini": Vendor(
        base_url="https://generativelanguage.googleapis.com/v1beta/openai",
        key_env="GEMINI_API_KEY",
        hosts=("generativelanguage.googleapis.com",),
        price_id="google",
        shows_schema=True,
    ),
    "vllm": Vendor(
        base_url="http://localhost:8000/v1",
        dialect="grammar",
        start="Start vLLM with `vllm serve MODEL`, or set model.base_url.",
        reads_pdfs=False,
    ),
    "lmstudio": Vendor(
        base_url="http://localhost:1234/v1",
        dialect="grammar",
        start="Start LM Studio's server with `lms server start`, or set model.base_url.",
        reads_pdfs=False,
    ),
    "apple": Vendor(
        base_url="http://127.0.0.1:1977/v1",
        start="Start the rtemis-afm bridge, or set model.base_url.",
        reads_pdfs=False,
    ),
}
