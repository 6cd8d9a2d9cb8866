"""Tell equal rows apart across partitions, though only some partitions are read.

A row's id has a count mixed in, which no other row with the same request has. A partition keeps
the counts that it had, and any further row takes the lowest count that is free in the whole table.
So a row that moves, or leaves and comes back, finds its answer again.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rowcall.engine.planning.seen import Seen
from rowcall.storage import NO_ID, locate
from rowcall.storage.id_index import Entries, heads_and_tails

_COUNT_BITS = 32


def assign_counts(
    fingerprints: np.ndarray, spans: Sequence[range], before: Sequence[np.ndarray], held: Entries
) -> np.ndarray:
    """Each row's count.

    `spans` are the rows of each partition, and `before` the ids that each had. `held` are the ids
    in the other partitions.
    """
    heads, tails = heads_and_tails(fingerprints)
    distinct, firsts, requests = np.unique(heads, return_index=True, return_inverse=True)

    def pairs(heads_of_ids: np.ndarray, tails_of_ids: np.ndarray) -> np.ndarray:
        """Those ids that are of these rows' requests, as sorted pairs of request and count."""
        places, found = locate(heads_of_ids, distinct)
        counts = tails_of_ids[found] ^ tails[firsts[places[found]]]
        return np.unique(_pair(places[found], counts))

    counts = np.full(len(fingerprints), -1, np.int64)
    for span, ids in zip(spans, before, strict=True):
        rows = slice(span.start, span.stop)
        counts[rows] = _kept_counts(requests[rows], pairs(*heads_and_tails(ids)))
    new = counts < 0
    taken = np.union1d(pairs(held.heads, held.tails), _pair(requests[~new], counts[~new]))
    counts[new] = _free_counts(requests[new], taken)
    counts[fingerprints == NO_ID] = 0
    return counts.astype(np.uint64)


def _kept_counts(requests: np.ndarray, had: np.ndarray) -> np.ndarray:
    """For the n-th row of each request, the n-th count that it had, or -1."""
    places = np.searchsorted(had, _pair(requests, 0)) + _earlier_equals(requests)
    padded = np.append(had, -1)
    found = padded[places.clip(max=len(had))]
    return np.where(found >> _COUNT_BITS == requests, found - _pair(requests, 0), -1)


def _free_counts(requests: np.ndarray, taken: np.ndarray) -> np.ndarray:
    """For the n-th row of each request, the n-th count that is not taken."""
    nth = _earlier_equals(requests)
    # Less its rank, each taken count becomes the number of free ones below it.
    free_below = taken - _earlier_equals(taken >> _COUNT_BITS)
    first = np.searchsorted(free_below, _pair(requests, 0))
    return np.asarray(nth + np.searchsorted(free_below, _pair(requests, nth), "right") - first)


def _earlier_equals(values: np.ndarray) -> np.ndarray:
    return Seen().count_and_add(values).astype(np.int64)


def _pair(requests: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
    """One number that sorts by request, and then by count."""
    return np.asarray((requests.astype(np.int64) << _COUNT_BITS) + counts)
