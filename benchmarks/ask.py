"""`python -m benchmarks.ask`: one `Agent.ask` against one call of OpenAI's SDK.

Both ask a fake provider on loopback that answers at once. The SDK always keeps its client.
"""

import asyncio
import os
import statistics
import tempfile
import time
from pathlib import Path
from typing import Literal

import click
import openai
from pydantic import BaseModel

import rowcall
from benchmarks.tables import show, table
from testbed.fake import LABELS
from testbed.job import SCHEMA, model_at
from testbed.rig import Rig

PROMPT = "Ticket #1# My card was charged twice."
CALLS = 300
ROUNDS = 5  # the ways take turns, so that a busy moment does not fall on one of them


class Ticket(BaseModel):
    label: Literal[LABELS]
    ref: int


# For each kind of answer: rowcall's schema, and the SDK's method and format.
ANSWERS = {
    "text": (None, "create", openai.omit),
    "JSON Schema": (
        SCHEMA,
        "create",
        {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA, "strict": True}},
    ),
    "Pydantic model": (Ticket, "parse", Ticket),
}


def ways(client, model, answer, *, awaited):
    """A call through the SDK's client, through one agent, and through a new agent."""
    schema, method, response_format = ANSWERS[answer]
    complete = getattr(client.chat.completions, method)
    messages = [{"role": "user", "content": PROMPT}]
    ask = rowcall.Agent.aask if awaited else rowcall.Agent.ask
    # Another name, or this agent would hold the new agents' connection open for them.
    agent = rowcall.Agent(model | {"name": "kept"}, schema=schema)
    return [
        lambda: complete(model=model["name"], messages=messages, response_format=response_format),
        lambda: ask(agent, PROMPT),
        lambda: ask(rowcall.Agent(model, schema=schema), PROMPT),
    ]


async def median_ms(model, answer, calls, *, awaited):
    """The median milliseconds of each way. A loop is running, as it is in a notebook."""
    client = (openai.AsyncOpenAI if awaited else openai.OpenAI)(
        base_url=model["base_url"], api_key=os.environ[model["api_key_env"]]
    )
    times = {way: [] for way in ways(client, model, answer, awaited=awaited)}
    for _ in range(ROUNDS):
        for way, seconds in times.items():
            for _ in range(calls // ROUNDS):
                began = time.perf_counter()
                await way() if awaited else way()
                seconds.append(time.perf_counter() - began)
    await client.close() if awaited else client.close()
    return [f"{statistics.median(seconds) * 1000:.2f}" for seconds in times.values()]


@click.command()
@click.option("--calls", default=CALLS, help="For each figure. Any other leaves the docs alone.")
def main(calls):
    """Print the median milliseconds of a call."""
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder)) as rig:
        os.environ.update(rig.environment)
        model, lines = model_at(rig.provider(record=False)), []
        for name, awaited in (("`ask`", False), ("`aask`", True)):
            for answer in ANSWERS:
                figures = asyncio.run(median_ms(model, answer, calls, awaited=awaited))
                lines.append([f"{name}, {answer}", *figures])
    header = ["Milliseconds", "OpenAI's SDK", "One agent", "A new agent"]
    show("ask", table(header, *lines), save=calls == CALLS)


if __name__ == "__main__":
    main()
