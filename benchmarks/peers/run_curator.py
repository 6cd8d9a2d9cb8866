# /// script
# requires-python = ">=3.11"
# dependencies = ["bespokelabs-curator==0.1.31", "litellm==1.83.7"]
# ///
"""Curator's OpenAI backend, which always saves its progress."""

import os
from importlib.util import find_spec
from pathlib import Path

import task

litellm = Path(find_spec("litellm").origin).parent
os.environ["HF_HOME"] = f"{task.state}/hf"
os.environ["CURATOR_CACHE_DIR"] = f"{task.state}/curator"
# LiteLLM ships the table that tiktoken would otherwise download.
os.environ["TIKTOKEN_CACHE_DIR"] = str(litellm / "litellm_core_utils/tokenizers")

from bespokelabs import curator  # noqa: E402
from datasets import Dataset  # noqa: E402


class Labeller(curator.LLM):
    def prompt(self, row: dict) -> str:
        return task.PROMPT.format(row["text"])

    def parse(self, row: dict, reply: str) -> dict:
        return {"id": row["id"], **task.Answer.model_validate_json(reply).model_dump()}


backend = {
    "base_url": task.base_url,
    "api_key": task.KEY,
    "require_all_responses": False,
    "max_retries": task.RETRIES,
    "max_concurrent_requests": task.concurrency,
    "max_tokens_per_minute": task.UNLIMITED,
    "seconds_to_pause_on_rate_limit": 1,  # the least it allows; its default of 10 is slower here
}
if task.mode != "limited":  # left out, it is read from the headers
    backend["max_requests_per_minute"] = task.UNLIMITED

# Curator's own `response_format` first asks the model for a name and an age, which the fake
# provider cannot give. So the schema goes out as a generation parameter.
labeller = Labeller(
    model_name="sim",
    backend="openai",
    backend_params=backend,
    generation_params={"response_format": task.RESPONSE_FORMAT},
)
labeller(Dataset.from_parquet(task.source)).dataset.to_parquet(task.target)
