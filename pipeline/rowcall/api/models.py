"""Ask a provider about a model, which is named as anywhere else. No model is called."""

from __future__ import annotations

from typing import Any

from rowcall import providers
from rowcall.api.settings import ModelLike, model_of, placing
from rowcall.providers import ModelInfo


def list_models(provider: str, *, decision: bool = False, **settings: Any) -> list[ModelInfo]:
    """A provider's models, or only its decision models. `settings` are such as `base_url`."""
    model_of({"provider": provider, "name": "any"}, settings)  # for its plain messages
    with placing():
        return providers.list_models(provider, decision=decision, **settings)


def describe_model(model: ModelLike, **settings: Any) -> ModelInfo:
    """Its capabilities and limits. Raises `JobError` if the provider does not list it."""
    with placing():
        return providers.describe_model(model_of(model, settings))


def check_model(model: ModelLike, **settings: Any) -> ModelInfo:
    """Raise `JobError` unless the provider has the model, ready, and it takes these settings."""
    with placing():
        return providers.check_model(model_of(model, settings))


def apple_health(**settings: Any) -> dict[str, Any]:
    """The health report of the rtemis-afm bridge. `settings` are such as `base_url`."""
    with placing():
        return providers.apple_health(model_of("apple/afm", settings))
