# /// script
# requires-python = ">=3.11"
# dependencies = ["datatrove[io]==0.10.1", "aiofiles", "aiosqlite", "httpx", "openai==3.77.0"]
# ///
"""datatrove's InferenceRunner."""

from pathlib import Path

import task

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.inference.run_inference import InferenceConfig, InferenceRunner
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import ParquetWriter


async def label(document, generate) -> dict:
    messages = [{"role": "user", "content": task.PROMPT.format(document.text)}]
    reply = await generate({"messages": messages, "response_format": task.RESPONSE_FORMAT})
    return task.Answer.model_validate_json(reply.text).model_dump()


def to_row(writer, document) -> dict:
    return {"id": int(document.id), **document.metadata["rollout_results"][0]}


# For 127.0.0.1, datatrove uses a raw client that is fast, adds /v1 itself, and stops the job at
# the first 429 or 500. Another spelling of that address gets the OpenAI SDK, which retries.
if task.mode in ("fast", "resumable"):
    url = task.base_url.removesuffix("/v1")
else:
    url = task.base_url.replace("127.0.0.1", "127.1")

resumable = task.mode == "resumable"
name = "${rank}_${chunk_index}.parquet" if resumable else "${rank}.parquet"
runner = InferenceRunner(
    rollout_fn=label,
    config=InferenceConfig(
        server_type="endpoint",
        model_name_or_path="sim",
        endpoint_url=url,
        api_key=task.KEY,
        max_concurrent_generations=task.concurrency,
    ),
    output_writer=ParquetWriter(task.target, output_filename=name, adapter=to_row),
    checkpoints_local_dir=f"{task.state}/checkpoints" if resumable else None,
)
source = Path(task.source).resolve()
reader = ParquetReader(str(source.parent), glob_pattern=source.name)
LocalPipelineExecutor([reader, runner], logging_dir=f"{task.state}/logs").run()
