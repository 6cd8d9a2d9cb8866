# /// script
# requires-python = ">=3.11"
# dependencies = ["lm-deluge==0.0.168", "pyarrow==27.0.0"]
# ///
"""lm-deluge, which resumes from its SQLite cache."""

import os

import task

import pyarrow as pa
import pyarrow.parquet as pq
from lm_deluge import LLMClient
from lm_deluge.cache import SqliteCache
from lm_deluge.models import register_model

os.environ["SIM_API_KEY"] = task.KEY
register_model(
    id="sim", name="sim", api_base=task.base_url, api_key_env_var="SIM_API_KEY", supports_json=True
)
client = LLMClient(
    "sim",
    cache=SqliteCache(task.state) if task.mode == "resumable" else None,
    max_attempts=task.RETRIES + 1,
    max_concurrent_requests=task.concurrency,
    max_requests_per_minute=task.UNLIMITED,
    max_tokens_per_minute=task.UNLIMITED,
)
table = pq.read_table(task.source)
prompts = [task.PROMPT.format(text) for text in table["text"].to_pylist()]
replies = client.process_prompts_sync(prompts, output_schema=task.Answer, show_progress=False)
answers = [r.completion and task.Answer.model_validate_json(r.completion) for r in replies]
columns = {name: [getattr(a, name, None) for a in answers] for name in ("label", "ref")}
pq.write_table(pa.table({"id": table["id"], **columns}), task.target)
