"""Calls saved by the cascade: python -m benchmarks.cascade FILE [--agreement 0.95] [--seeds 30]

FILE is Parquet, with the columns `text` and `label`. The label stands in for the model's answer,
so no model is called. The embeddings, training and audit are the cascade's own.
"""

import argparse
import asyncio

import numpy as np
import polars as pl

from rowcall.providers import Model, Request, connect
from rowcall.strategies.cascade.audit import Promise
from testbed.cascade import cascade_on

FIRST_SEED = 1000  # the cascade's constants were chosen on lower seeds


async def embed(texts: list[str]) -> np.ndarray:
    [endpoint] = connect(Model(provider="local", name="minilm", api="embeddings"), timeout_s=60)
    requests = [Request(texts=texts[n : n + 64]) for n in range(0, len(texts), 64)]
    exchanges = await asyncio.gather(*map(endpoint.send, requests))
    await endpoint.close()
    vectors = np.concatenate([exchange.outcome.vectors for exchange in exchanges])
    return vectors.astype(np.float16).astype(np.float32)  # as a run stores them


async def measure(vectors: np.ndarray, truths: np.ndarray, agreement: float, seeds: int) -> str:
    fresh = range(FIRST_SEED, FIRST_SEED + seeds)
    runs = [await cascade_on(vectors, truths, Promise(agreement), seed) for seed in fresh]
    fewer, agreed = [len(truths) / run.calls for run in runs], [run.agreement for run in runs]
    return (
        f"| {agreement:.0%} | {np.median(fewer):.1f}x ({min(fewer):.1f} to {max(fewer):.1f}) "
        f"| {np.median(agreed):.1%} ({min(agreed):.1%} to {max(agreed):.1%}) |"
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("--agreement", type=float, nargs="+", default=[0.95, 0.98])
    parser.add_argument("--seeds", type=int, default=30)
    given = parser.parse_args()
    table = pl.read_parquet(given.file)
    vectors = await embed(table["text"].to_list())
    truths = np.unique(table["label"].to_numpy(), return_inverse=True)[1]
    print("| Promised | Fewer calls: median (range) | Agreement: median (range) |\n|---|---|---|")
    for agreement in given.agreement:
        print(await measure(vectors, truths, agreement, given.seeds), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
