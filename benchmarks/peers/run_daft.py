# /// script
# requires-python = ">=3.11"
# dependencies = ["daft[openai]==0.7.26", "openai==2.38.0"]
# ///
"""Daft's prompt() on its native runner. A row that fails is written as null."""

import task

import daft
from daft.ai.openai.provider import OpenAIProvider
from daft.functions import format, prompt
from pydantic import BaseModel, Field


class Answer(BaseModel):
    # With a Literal field, Daft types the whole answer as a string and not as a struct.
    label: str = Field(json_schema_extra={"enum": ["billing", "bug", "sales", "other"]})
    ref: int


answer = prompt(
    format(task.PROMPT, daft.col("text")),
    return_format=Answer,
    provider=OpenAIProvider(base_url=task.base_url, api_key=task.KEY),
    model="sim",
    use_chat_completions=True,
    max_retries=task.RETRIES,
    on_error="ignore",
    concurrency=task.concurrency,
)
# Daft's concurrency counts batches, and a batch sends all its rows at once.
frame = daft.read_parquet(task.source).into_batches(1).with_column("answer", answer)
frame = frame.select("id", daft.col("answer")["label"], daft.col("answer")["ref"])
frame.write_parquet(task.target, write_mode="overwrite")
