"""The requests that rows have stood for, under all the settings that the output has known.

Here a *request* is the first half of an id, which equal rows share. Rendering finds the answers
that have no link to a key, and the rows that share an answer with a forgotten one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Set
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from rowcall.engine.planning.ids import IdSpec, RenderedChunk, RowRenderer
from rowcall.errors import JobError
from rowcall.job import digest
from rowcall.maintenance.forget.output import JobOutput, KeyedSource
from rowcall.storage import NO_ID, locate
from rowcall.storage.records import hash_key
from rowcall.strategies.cascade.routing_records import cascade_ids
from rowcall.strategies.pack_trial import trial_ids

# For each request that a live row has: the second half of its first id, and that row's key.
TWINS = pl.Schema({"request": pl.UInt64, "first": pl.UInt64, "heir": pl.Int64})
_BESIDE_IDENTITY = ("prompt", "cascade", "messages", "repeats")  # in stored settings


def halves(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each id's request, and its other half, which has the count of equal rows mixed in."""
    numbers = np.ascontiguousarray(ids).view("<u8")
    return numbers[::2], numbers[1::2]


class Requests:
    """Renders rows under the settings of every run so far."""

    def __init__(self, output: JobOutput) -> None:
        self._ledger, paths = output.ledger, output.ledger.paths
        stored = {f.name.removesuffix(".json"): f.read_json() for f in paths.all_settings.files()}
        jobs = [variant.job for variant in output.variants]
        self._has_trials = any(job.pack == "auto" for job in jobs) or bool(
            paths.pack_trials.files()
        )
        cascades = [job.cascade.identity() for job in jobs if job.cascade]
        cascades += [asking["cascade"] for asking in stored.values() if "cascade" in asking]
        self.cascades = list({digest(each): each for each in cascades}.values())
        self._latest = _distinct(IdSpec.model_validate(f.read_json()) for f in paths.asked.files())
        self._earlier = defaultdict[str, list[IdSpec]](list)
        for settings_hash, asking in stored.items():
            self._earlier[settings_hash] += self._guesses(asking)

    def of(self, tables: Iterable[KeyedSource]) -> np.ndarray:
        """The requests of these rows, sorted."""
        specs, found = self._specs(self._earlier), [np.empty(0, np.uint64)]
        for rows in tables:
            for chunk in self._rendered(rows, specs):
                found += (halves(ids)[0] for ids in self._related(chunk.ids[chunk.ids != NO_ID]))
        return np.unique(np.concatenate(found))

    def twins(
        self,
        tables: Iterable[KeyedSource],
        requests: np.ndarray,
        settings_hashes: Collection[str],
        but: Set[str],
    ) -> pl.DataFrame:
        """TWINS: those of the sorted `requests` that a row also has whose key is not in `but`.

        It takes a pass over each table for the latest settings, and for each of these others.
        """
        specs, found = self._specs(settings_hashes), pl.DataFrame(schema=TWINS)
        for rows in tables if len(requests) else ():
            for chunk in self._rendered(rows, specs):
                hits = (locate(halves(ids)[0], requests)[1] for ids in self._stored(chunk.ids))
                if (hit := np.any(list(hits), axis=0) & (chunk.ids != NO_ID)).any():
                    more = self._twins_among(chunk, hit, rows.key, but)
                    found = pl.concat([found, *more]).unique("request", keep="first")
        return found

    def _twins_among(
        self, chunk: RenderedChunk, hit: np.ndarray, key: str, but: Set[str]
    ) -> Iterator[pl.DataFrame]:
        assert chunk.values, "the renderer gives them"
        keys = chunk.values.keys(key)
        places = [place for place in np.flatnonzero(hit).tolist() if keys[place] not in but]
        heirs = [None if (own := keys[place]) is None else hash_key(own) for place in places]
        for ids in self._related(chunk.ids[places]):
            yield pl.DataFrame([*halves(ids), heirs], TWINS, orient="col")

    def _rendered(self, rows: KeyedSource, specs: Iterable[IdSpec]) -> Iterator[RenderedChunk]:
        for spec in specs:
            renderer = None
            with suppress(JobError):  # these rows lack a column that it names
                source = rows.source.repeated(spec.repeat or 1)
                renderer = RowRenderer(spec, source, self._ledger, rows.key)
            yield from renderer.chunks() if renderer else ()

    def _stored(self, ids: np.ndarray) -> list[np.ndarray]:
        return [ids, *(each for cascade in self.cascades for each in cascade_ids(ids, cascade))]

    def _related(self, ids: np.ndarray) -> list[np.ndarray]:
        """Every id under which something may be stored for these rows."""
        return [*self._stored(ids), *(trial_ids(ids) if self._has_trials else ())]

    def _specs(self, settings_hashes: Collection[str]) -> list[IdSpec]:
        earlier = (spec for name in settings_hashes for spec in self._earlier.get(name, ()))
        return _distinct([*self._latest, *earlier])

    def _guesses(self, asking: dict[str, Any]) -> Iterator[IdSpec]:
        """The specs that stored settings may have had. A wrong one gives ids that match nothing.

        They hold the identity and the prompt, but not the columns that were validated or attached.
        """
        identity = {k: v for k, v in asking.items() if k not in _BESIDE_IDENTITY}
        identity["model"] = {k: v for k, v in asking["model"].items() if k != "max_tokens"}
        for each in [identity, identity | {"pack": "auto"}] if self._has_trials else [identity]:
            known = {"salt": digest(each).hex(), "prompt": asking["prompt"]}
            known |= {"messages": asking.get("messages"), "repeat": asking.get("repeats")}
            system = asking.get("system")
            for template in (None, system) if system and "{" in system else (None,):
                guess = known | {"system": template}
                yield IdSpec(**guess)
                yield from (spec.model_copy(update=guess) for spec in self._latest)


def _distinct(specs: Iterable[IdSpec]) -> list[IdSpec]:
    """The specs that differ, each as it gives ids with no count in them."""
    uncounted = (spec.model_copy(update={"dedupe": True}) for spec in specs)
    return list({(spec.digest(), spec.repeat): spec for spec in uncounted}.values())
