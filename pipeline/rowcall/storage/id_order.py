"""Sort and search many ids.

NumPy compares ids as text, which is ten times slower than comparing numbers. Ids are hashes, so
their first four bytes, taken as a number, settle nearly every comparison. Only where those are
equal are whole ids compared.
"""

from __future__ import annotations

import numpy as np

_PREFIX_BITS = np.uint64(32)


def id_order(ids: np.ndarray, *tie_breakers: np.ndarray) -> np.ndarray:
    """The places that put the ids in order. Equal ids go by each tie-breaker, and then by place."""
    # Sorting numbers that carry their places is several times quicker than `argsort`.
    packed = _prefixes(ids).astype(np.uint64)
    packed <<= _PREFIX_BITS
    packed |= np.arange(len(ids), dtype=np.uint32)
    packed.sort()
    as_next = (packed[1:] ^ packed[:-1]) < (1 << _PREFIX_BITS)
    tied = np.zeros(len(ids), bool)
    tied[1:] = as_next
    tied[:-1] |= as_next
    order = packed.astype(np.uint32)
    some = order[tied]
    order[tied] = some[np.lexsort([keys[some] for keys in (*reversed(tie_breakers), ids)])]
    return order


def sorted_ids(ids: np.ndarray) -> np.ndarray:
    return np.asarray(ids[id_order(ids)])


class IdSearch:
    """Finds ids among sorted ones."""

    def __init__(self, among: np.ndarray) -> None:
        self._among, self._prefixes = among, _prefixes(among)

    def locate(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first place of each id, and whether it is there. If not, the place means nothing."""
        among, places = self._among, np.zeros(len(ids), np.int64)
        if not len(among):
            return places, np.zeros(len(ids), bool)
        prefixes = _prefixes(ids)
        order = np.argsort(prefixes)  # one search then leaves the way to the next in the cache
        places[order] = np.searchsorted(self._prefixes[:-1], prefixes[order])
        found = among[places] == ids
        if (unsure := ~found & (self._prefixes[places] == prefixes)).any():
            places[unsure] = np.searchsorted(among[:-1], ids[unsure])
            found[unsure] = among[places[unsure]] == ids[unsure]
        return places, found

    def spans(self, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first place of each id, and the place after its last: the same, if it has none."""
        first, found = self.locate(ids)
        end = first + found
        more = found & (end < len(self._among))
        more[more] = self._prefixes[end[more]] == self._prefixes[first[more]]
        end[more] = np.searchsorted(self._among, ids[more], "right")
        return first, end


def _prefixes(ids: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(ids).view(">u4")[::4].astype(np.uint32)
