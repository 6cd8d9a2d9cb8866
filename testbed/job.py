"""A job in a folder of its own: its file, its input, the command and what comes out."""

import json

import polars as pl

from testbed import ROWCALL
from testbed.fake import LABELS, answer

KEY_VARIABLE = "SIM_API_KEY"
SCHEMA = {
    "type": "object",
    "properties": {"label": {"type": "string", "enum": list(LABELS)}, "ref": {"type": "integer"}},
    "required": ["label", "ref"],
    "additionalProperties": False,
}
_COMPLAINT = "My card was charged twice last week and nobody has answered my emails about it. " * 2


def tickets(ids):
    """A table of `id` and `text`, from the ids or their count. Each text names its own id."""
    ids = pl.int_range(ids, eager=True) if isinstance(ids, int) else list(ids)
    table = pl.DataFrame({"id": ids}, schema={"id": pl.Int64})
    return table.with_columns(text=pl.format("Ticket #{}# {}", "id", pl.lit(_COMPLAINT)))


def model_at(server, provider="openai", **settings):
    """The `model` section of a job that asks this fake server."""
    address = {"base_url": server.base_url(provider), "api_key_env": KEY_VARIABLE}
    return {"provider": provider, "name": "sim"} | address | settings


class Output:
    """The three files that a run publishes in a folder."""

    def __init__(self, folder):
        self.folder = folder

    @property
    def results(self):
        return pl.read_parquet(self.folder / "results.parquet")

    @property
    def errors(self):
        return pl.read_parquet(self.folder / "errors.parquet")

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    @property
    def counts(self):
        """Rows that are ok, failed and pending, on which the table and the summary must agree."""
        statuses, summary = self.results["_status"].to_list(), self.summary
        counts = tuple(statuses.count(status) for status in ("ok", "failed", "pending"))
        assert counts == (summary["ok"], summary["failed"], summary["pending"])
        assert sum(counts) == len(statuses)
        return counts

    def verify(self, rows, failed=None):
        """Every row is there once, in order, with its own answer or its `failed[id]` error kind."""
        results, failed = self.results, failed or {}
        assert results.select(rows.columns).equals(rows), "the input is not whole and in order"
        assert results["_index"].to_list() == list(range(len(rows)))
        kinds = [(rows["id"][i], kind) for i, kind in self.errors.select("_index", "kind").rows()]
        assert sorted(kinds) == sorted(failed.items())
        assert self.counts == (len(rows) - len(failed), len(failed), 0)
        for row, *got in results.select("id", "label", "ref", "_status").iter_rows():
            right = [None, None, "failed"] if row in failed else [*answer(row).values(), "ok"]
            assert got == right, f"row {row}"


class Job:
    """Asks for the fake provider's `label` and `ref`, unless `edit` says otherwise."""

    def __init__(self, start, folder, provider):
        self._start = start
        self.folder = folder
        self.file = folder / "job.yaml"
        self.input = folder / "input.parquet"
        self.output = Output(folder / "out")
        self.settings = {
            "input": self.input.name,
            "output": "out",
            "model": model_at(provider),
            "prompt": "Label this ticket: {{ text }}",
            "schema": SCHEMA,
        }
        folder.mkdir()
        self.edit()

    def load(self, rows, **parquet_options):
        """Replace the input with this table, or with `tickets(rows)`."""
        self.rows = rows if isinstance(rows, pl.DataFrame) else tickets(rows)
        self.rows.write_parquet(self.input, **parquet_options)

    def edit(self, model=None, **settings):
        """Replace settings; None removes one. `model` is merged into what is there."""
        merged = self.settings | settings | {"model": self.settings["model"] | (model or {})}
        self.settings = {name: value for name, value in merged.items() if value is not None}
        self.file.write_text(json.dumps(self.settings, indent=2))

    def start(self, *flags, verb="run", **options):
        """Start the command from another folder, since paths are relative to the job file."""
        return self._start(ROWCALL, verb, self.file, *flags, **options)

    def run(self, *flags, exits=0):
        return self.start(*flags).exits(exits)

    def retry(self, *flags, exits=0):
        return self.start(*flags, verb="retry").exits(exits)

    def variant(self, name):
        """What `--as NAME` published."""
        return Output(self.output.folder / name)

    def verify(self, failed=None):
        self.output.verify(self.rows, failed)
