"""The commands that help to write a job: init, chat, models, tools and schema."""

from __future__ import annotations

import json
import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rowcall.cli import options
from rowcall.errors import JobError
from rowcall.report.terminal import harmless, one_line, say

if TYPE_CHECKING:
    from rowcall.providers import Model

_WIDTH = 200


@click.command(epilog="\b\nExample:\n  rowcall init demo && rowcall run demo/job.yaml")
@click.argument("folder", metavar="DIR", type=click.Path(file_okay=False, path_type=Path))
def init(folder: Path) -> None:
    """Write a working job and sample rows into DIR.

    The job uses an embedded model, so it needs no key and no server. No file is overwritten.
    """
    job = folder / "job.yaml"
    files = {folder / name: content for name, content in _starter_files().items()}
    if taken := [str(path) for path in files if os.path.lexists(path)]:
        raise JobError(f"This would overwrite {' and '.join(taken)}. Choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in files.items():
            path.write_bytes(content)
    except OSError as error:
        raise JobError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from error
    say(f"Wrote {' and '.join(map(str, files))}. Next:\n  rowcall run {shlex.quote(str(job))}")


def _starter_files() -> dict[str, bytes]:
    from importlib.resources import as_file, files

    import pyarrow as pa
    from pyarrow import csv, parquet

    starter = files("rowcall.cli") / "starter"
    tickets = pa.BufferOutputStream()
    # By its path: a thread of Arrow's that frees Python's bytes during the exit would abort it.
    with as_file(starter / "tickets.csv") as path:
        parquet.write_table(csv.read_csv(path, csv.ReadOptions(use_threads=False)), tickets)
    return {
        "job.yaml": (starter / "job.yaml").read_bytes(),
        "tickets.parquet": tickets.getvalue().to_pybytes(),
    }


@click.command(epilog="\b\nExample:\n  rowcall chat ollama/qwen3 --tool wikipedia")
@click.argument("model")
@click.option("--system", metavar="TEXT", help="The system prompt.")
@click.option("--base-url", metavar="URL", help="The server's address.")
@click.option(
    "--tool",
    "tools",
    multiple=True,
    metavar="NAME",
    help="A built-in tool, or module:function. Repeatable.",
)
@options.overrides
def chat(
    model: str,
    system: str | None,
    base_url: str | None,
    tools: tuple[str, ...],
    overrides: tuple[str, ...],
) -> None:
    """Talk with MODEL, given as provider/name.

    Type /help for the commands. A turn that fails or is interrupted is dropped.
    """

    from rowcall.api.calls.checking import CallSettings
    from rowcall.api.calls.terminal import chat as talk
    from rowcall.api.settings import build, merged
    from rowcall.job.file import apply_override

    settings: dict[str, Any] = {"model": model, "system": system, "tools": list(tools)}
    for each in overrides:
        apply_override(settings, each)
    settings = merged({}, settings | ({"base_url": base_url} if base_url else {}))
    # Code that is named here needs no --allow-code. Without any, the folder stays off the path,
    # where a file in it could stand in for a library's optional import.
    if build(CallSettings, settings).code:
        sys.path.append("")
    talk(settings.pop("model"), **settings)


@click.command(
    epilog="\b\nExamples:\n  rowcall models ollama --decision\n"
    "  rowcall models anthropic/claude-haiku-5-5"
)
@click.argument("target", metavar="[PROVIDER[/NAME]]", required=False)
@click.option("--base-url", metavar="URL", help="The server's address.")
@click.option("--api-key-env", metavar="NAME", help="The variable that holds the API key.")
@click.option("--api-key-file", metavar="PATH", help="The file that holds the API key.")
@click.option("--keyring-service", metavar="NAME", help="The keyring entry that holds the API key.")
@click.option("--decision", is_flag=True, help="Only decision models.")
@options.as_json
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
            model = providers.Model(provider=provider, name=name, api=api, **settings)
            rows = [_describe_model(model)]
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
        _print_table([[key, _cell(value)] for key, value in rows[0].items() if _cell(value)])
    elif rows:
        _print_table([[_cell(value) for value in row.values()] for row in rows])
    else:
        say(f"{provider} lists no {'decision ' if decision else ''}models.")


def _describe_model(model: Model) -> dict[str, Any]:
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


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


@click.command(epilog="\b\nExample:\n  rowcall tools --json")
@click.option("--json", "as_json", is_flag=True, help="Print what a model is told of each.")
def tools(as_json: bool) -> None:
    """List the built-in tools, which a job names under `tools`."""
    import orjson

    from rowcall.askers import builtin_tools

    specs = [tool.spec for tool in builtin_tools().values()]
    if as_json:
        click.echo(orjson.dumps([spec._asdict() for spec in specs], option=orjson.OPT_INDENT_2))
        return
    for name, description, parameters in specs:
        click.echo(f"{name}({', '.join(parameters['properties'])})\n  {description}")


@click.command(epilog="\b\nExample:\n  rowcall schema > job.schema.json")
def schema() -> None:
    """Print a JSON Schema of the job file, for editors."""

    from rowcall.report.job_schema import job_schema

    click.echo(json.dumps(job_schema(), indent=2))
