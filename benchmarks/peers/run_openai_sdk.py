# /// script
# requires-python = ">=3.11"
# dependencies = ["openai[aiohttp]==3.77.0", "pyarrow==27.0.0"]
# ///
"""The script that people write: AsyncOpenAI on its aiohttp transport, behind a semaphore."""

import asyncio

import task

import pyarrow as pa
import pyarrow.parquet as pq
from openai import AsyncOpenAI, DefaultAioHttpClient, OpenAIError
from pydantic import ValidationError


async def label(client: AsyncOpenAI, slots: asyncio.Semaphore, row: dict) -> dict:
    async with slots:
        try:
            reply = await client.chat.completions.parse(
                model="sim",
                messages=[{"role": "user", "content": task.PROMPT.format(row["text"])}],
                response_format=task.Answer,
            )
            answer = reply.choices[0].message.parsed
        except (OpenAIError, ValidationError):
            answer = None
    return {"id": row["id"], "label": answer and answer.label, "ref": answer and answer.ref}


async def main() -> None:
    slots = asyncio.Semaphore(task.concurrency)
    rows = pq.read_table(task.source).to_pylist()
    async with AsyncOpenAI(
        base_url=task.base_url,
        api_key=task.KEY,
        max_retries=task.RETRIES,
        http_client=DefaultAioHttpClient(),
    ) as client:
        answers = await asyncio.gather(*(label(client, slots, row) for row in rows))
    pq.write_table(pa.Table.from_pylist(answers), task.target)


asyncio.run(main())
