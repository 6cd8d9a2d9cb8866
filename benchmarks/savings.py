"""What each way of paying less saves: python -m benchmarks.savings FILE [--page docs/benchmarks.md]

FILE is Parquet, with the columns `text` and `label`. rowcall really runs, in this process, against
a simulated provider that answers with each text's label and keeps its own bill. Each way is one run
over the whole file, into an empty output. The figures are counts, so no machine changes them.

The job has a system prompt of one sentence, and one field. Each label's description is made from
its name, and longer ones would make caching and packing save more. The provider is simulated so:

- Answers are always valid, with no reasoning tokens.
- A token is four bytes of the compact schema, the messages' text or the reply.
- Prices are those of `MODEL` in rowcall's table, and half of them in a batch. The cascade's
  embeddings run locally, and count as free.
- A schema and system prompt of 1,024 tokens or more are written to the cache once, and read by
  every later request. A real cache sometimes misses, above all in a batch.
"""

import argparse
import asyncio
import math
import random
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import orjson
import polars as pl

from benchmarks.tables import fill
from rowcall import runner
from rowcall.providers import Model, price_of
from testbed.fake import KEY, Act, FakeProvider, Usage
from testbed.fake.call import Call
from testbed.settings import job_from

MODEL = "gpt-6-luna"
BYTES_PER_TOKEN = 4
CACHED_FROM_TOKENS = 1024
SYSTEM = "Choose the one label that best fits the customer's query."


class Way(NamedTuple):
    settings: dict[str, Any]
    cached: bool = False


_BATCH, _PACK = {"mode": "batch"}, {"pack": 20}
_CASCADE = {"cascade": {"text": "text", "agreement": 0.95}}
WAYS = {
    "Plain": Way({}),
    "Cached": Way({}, cached=True),
    "Batch": Way(_BATCH),
    "Packed": Way(_PACK),
    "Cascade": Way(_CASCADE),
    "All together": Way(_BATCH | _PACK | _CASCADE, cached=True),
}


class Bill(NamedTuple):
    calls: float
    input_tokens: float
    cached_tokens: float
    output_tokens: float
    usd: float
    agreement: float


class Oracle(FakeProvider):
    """Knows every text's label, and does its own arithmetic with the model's listed price."""

    def __init__(self, table: pl.DataFrame, *, caches: bool) -> None:
        super().__init__()
        price = price_of(Model(provider="openai", name=MODEL))
        assert price, "the price table lists it"
        self.price = price.model_dump(include={"input", "output", "cached_input", "cache_write"})
        self.usd, self.used = 0.0, Counter[str]()
        self._labels = {text.strip(): label for text, label in table.select("text", "label").rows()}
        self._caches, self._prefixes = caches, set[str]()
        self.script, self.record = self._act, False

    def _act(self, call: Call) -> Act:
        *shared, last = (message["content"] for message in call.body["messages"])
        schema = call.body["response_format"]["json_schema"]["schema"]
        reply = orjson.dumps(self._say(last, packed="answers" in schema["properties"])).decode()
        prefix = "".join([orjson.dumps(schema).decode(), *shared])
        used = Counter(input=_tokens(last), output=_tokens(reply))
        used[self._rate_of(prefix)] += _tokens(prefix)
        batched = call.request is None
        self.usd += sum(used[rate] * self.price[rate] for rate in used) / (2e6 if batched else 1e6)
        self.used.update(used, calls=1)
        read = used.total() - used["output"]
        return Act(
            reply, usage=Usage(read, used["output"], used["cached_input"], used["cache_write"])
        )

    def _say(self, text: str, *, packed: bool) -> dict[str, Any]:
        if not packed:
            return {"intent": self._labels[text.strip()]}
        items = orjson.loads(text)
        random.Random(text).shuffle(items)  # so that only the tags can place the answers
        answers = [{"tag": i["tag"], "answer": self._say(i["text"], packed=False)} for i in items]
        return {"answers": answers}

    def _rate_of(self, prefix: str) -> str:
        if not self._caches or _tokens(prefix) < CACHED_FROM_TOKENS:
            return "input"
        known = prefix in self._prefixes
        self._prefixes.add(prefix)
        return "cached_input" if known else "cache_write"


def _tokens(text: str) -> int:
    return math.ceil(len(text.encode()) / BYTES_PER_TOKEN)


def codebook(labels: pl.Series) -> dict[str, str]:
    names = sorted(labels.unique())
    return {name: f"The query is about {name.replace('_', ' ').lower()}." for name in names}


def measure(file: Path, way: Way) -> Bill:
    """Per 1,000 labels. Exits if an answer is on the wrong row, or if the two bills differ."""
    table = pl.read_parquet(file)
    with Oracle(table, caches=way.cached) as oracle, tempfile.TemporaryDirectory() as output:
        model = {"provider": "openai", "name": MODEL, "base_url": oracle.base_url(), "api_key": KEY}
        job = {
            "input": str(file.resolve()),
            "output": output,
            # As at OpenAI's own address, the codebook goes once, in the schema.
            "model": model | {"price": oracle.price, "schema_in_prompt": False},
            "system": SYSTEM,
            "prompt": "{{ text }}",
            "fields": {"intent": codebook(table["label"])},
            "limits": {"concurrency": 4},
        }
        run = runner.prepare(job_from(job | way.settings, Path(output)))
        summary = asyncio.run(run.execute(lambda change: None))
        results = pl.read_parquet(Path(output) / "results.parquet")
    if summary.ok != len(table) or not results["text"].equals(table["text"]):
        raise SystemExit(
            f"Not every row was answered, in order: {summary.reason or summary.failures}"
        )
    right = results["intent"].cast(pl.String) == table["label"]
    if not (right | results["_model"].str.starts_with("cascade/")).all():
        raise SystemExit("An answer of the model's is not on its own row.")
    if not math.isclose(summary.cost or 0, oracle.usd, rel_tol=1e-6):
        raise SystemExit(f"rowcall counted ${summary.cost}, and the provider ${oracle.usd}.")
    used = oracle.used
    read = used["input"] + used["cached_input"] + used["cache_write"]
    totals = (used["calls"], read, used["cached_input"], used["output"], oracle.usd)
    calls, read_per, cached, written, usd = (1000 * total / len(table) for total in totals)
    return Bill(calls, read_per, cached, written, usd, right.sum() / len(table))


def markdown(bills: dict[str, Bill]) -> str:
    plain = bills["Plain"]
    lines = [
        "| Per 1,000 labels | Calls | Input tokens | Of which cached | Output tokens | Cost "
        "| Times cheaper | Agreement |",
        "|---|---:|---:|---:|---:|---:|---:|---:|",
    ]
    for name, bill in bills.items():
        counts = " | ".join(f"{count:,.0f}" for count in bill[:4])
        cost = f"${bill.usd:.4f} | {plain.usd / bill.usd:.1f}"
        lines.append(f"| {name} | {counts} | {cost} | {bill.agreement:.1%} |")
    fewer = plain.input_tokens / bills["Packed"].input_tokens
    return "\n".join([*lines, "", f"Packing alone takes {fewer:.1f} times fewer input tokens."])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--page", type=Path, help="Put the table between this page's markers.")
    given = parser.parse_args()
    table = markdown({name: measure(given.file, way) for name, way in WAYS.items()})
    print(table)
    if given.page:
        given.page.write_text(fill(given.page.read_text(), {"savings": table}))


if __name__ == "__main__":
    main()
