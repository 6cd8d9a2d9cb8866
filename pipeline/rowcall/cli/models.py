"""`rowcall models`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from rowcall.errors import JobError
from rowcall.report.terminal import harmless, one_line, say

if TYPE_CHECKING:
    from rowcall.providers import Model

_WIDTH = 200


@click.command(
    epilog="\b\nExamples:\n  rowcall models ollama --decision\n"
    "  rowcall models anthropic/claude-haiku-5-5"
)
@click.argument("target", metavar="[PROVIDER[/NAME]]", required=False)
@click.option(
    "--base-url", metavar="URL", help="The server, if it is not the provider's usual one."
)
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the API key.")
@click.option("--keyring-service", metavar="NAME", help="The keyring entry that holds the API key.")
@click.option("--decision", is_flag=True, help="Only decision models.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def models(target: str | None, decision: bool, as_json: bool, **settings: Any) -> None:
    """List a provider's models, or check and describe one. No model is called.

    With no argument, list the providers. Exits 2 if the model is not there or not ready.
    """
    import orjson
    from pydantic import ValidationError

    from rowcall import providers

    provider, _, name = (target or "").partition("/")
    try:
        if name:
            api = "decision" if decision else None
            rows = [_describe(providers.Model(provider=provider, name=name, api=api, **settings))]
        elif target:
            rows = [
                {"name": m.name, "capabilities": m.capabilities, "context_tokens": m.context_tokens}
                for m in providers.list_models(provider, decision=decision, **settings)
            ]
        else:
            rows = [
                {"provider": provider, "base_url": vendor.base_url, "api_key_env": vendor.key_env}
                for provider, vendor in providers.VENDORS.items()
            ]
    except ValidationError as error:
        raise JobError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    if as_json:
        click.echo(orjson.dumps(rows[0] if name else rows, option=orjson.OPT_INDENT_2))
    elif name:
        _print([[key, _cell(value)] for key, value in rows[0].items() if _cell(value)])
    elif rows:
        _print([[_cell(value) for value in row.values()] for row in rows])
    else:
        say(f"{provider} lists no {'decision ' * decision}models.")


def _describe(model: Model) -> dict[str, Any]:
    from rowcall import providers

    info, price = providers.check_model(model), providers.price_of(model)
    return {
        "name": info.name,
        "api": providers.api_of(model),
        "capabilities": info.capabilities,
        "context_tokens": info.context_tokens,
        "max_tokens": info.max_tokens,
        "defaults": providers.effective_settings(model),
        "usd_per_million_tokens": price and price.model_dump(exclude_defaults=True),
    }


def _cell(value: Any) -> str:
    if isinstance(value, dict):
        value = tuple(
            f"{k} ({_cell(v)})" if type(v) is dict else f"{k} {v}" for k, v in value.items()
        )
    if isinstance(value, tuple):
        return harmless(" ".join(", ".join(value).split()))
    return "" if value is None else one_line(value, _WIDTH)


def _print(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())
