"""`rowcall chat`."""

from __future__ import annotations

from typing import Any

import click

from rowcall.cli import options


@click.command(epilog="\b\nExample:\n  rowcall chat ollama/qwen3 --tool wikipedia")
@click.argument("model")
@click.option("--system", metavar="TEXT", help="The system prompt.")
@click.option("--base-url", metavar="URL", help="The server's address.")
@click.option(
    "--tool", "tools", multiple=True, help="A built-in tool, or module:function. Repeatable."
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
    import sys

    from rowcall.api.call import Calling
    from rowcall.api.console import chat as talk
    from rowcall.api.settings import build, merged
    from rowcall.job.file import apply_override

    settings: dict[str, Any] = {"model": model, "system": system, "tools": list(tools)}
    for each in overrides:
        apply_override(settings, each)
    settings = merged({}, settings | ({"base_url": base_url} if base_url else {}))
    # Code that is named here needs no --allow-code. Without any, the folder stays off the path,
    # where a file in it could stand in for a library's optional import.
    if build(Calling, settings).code:
        sys.path.append("")
    talk(settings.pop("model"), **settings)
