"""Rows that have the same request under one set of settings, and perhaps not under another."""

from __future__ import annotations

from itertools import compress

import numpy as np
import pyarrow.compute as pc

from rowcall.engine.planning.ids import RowRenderer
from rowcall.engine.planning.seen import Seen
from rowcall.storage import NO_ID, Ledger, locate, outcomes
from rowcall.storage.id_order import sorted_ids
from rowcall.storage.records import has_status, hash_key, ids_of

_ROWS_AT_A_TIME = 16_384


def equals_any(ids: np.ndarray, flags: np.ndarray) -> np.ndarray:
    """Whether each row has the same request as any of the flagged rows."""
    return np.isin(_requests(ids), _requests(ids)[flags])


def swaps(ids: np.ndarray, some: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The rows' order, once each request's n-th of `some` swaps with its n-th of `others`."""
    order, left, right = np.arange(len(ids)), np.flatnonzero(some), np.flatnonzero(others)
    numbered = _numbered(_requests(ids)[left]), _numbered(_requests(ids)[right])
    _, in_left, in_right = np.intersect1d(*numbered, return_indices=True)
    order[left[in_left]], order[right[in_right]] = right[in_right], left[in_left]
    return order


def with_own_answers(
    ids: np.ndarray, lacking: np.ndarray, renderer: RowRenderer, ledger: Ledger
) -> np.ndarray:
    """The ids, with each row that is `lacking` an answer given back an id that its key paid for.

    When the first of two equal rows leaves, the second takes its count. If their answers are of
    different settings, the second would then show the first's, and lose its own. An id
    that another row uses is not given back.
    """
    # A partition that is not read may be using the id.
    counted_in_order = not (renderer.id_spec.dedupe or renderer.counts_by_partition)
    if not (renderer.key and counted_in_order and lacking.any()):
        return ids
    if not (unused := _unused_answers(ids, lacking, ledger)):
        return ids
    ids = ids.copy()
    for place, owner in zip(np.flatnonzero(lacking), key_hashes(renderer, lacking), strict=True):
        if owner is not None:
            ids[place] = unused.pop((_requests(ids)[place], owner), ids[place])
    return ids


def key_hashes(renderer: RowRenderer, flags: np.ndarray) -> list[int | None]:
    """The hash of each flagged row's key, or None for a row that has no key."""
    if not (renderer.key and flags.any()):
        return [None] * int(flags.sum())
    chunks = renderer.source.own_rows([renderer.key], _ROWS_AT_A_TIME)
    keys = compress((key for rows in chunks for key in rows.keys(renderer.key)), flags)
    return [None if key is None else hash_key(key) for key in keys]


def paid_for(ids: np.ndarray, owners: list[int | None], ledger: Ledger) -> np.ndarray:
    """Whether each id has an answer that was asked for under the key with that hash."""
    payers: list[int | None] = []
    for found in outcomes(ledger, ids, _ROWS_AT_A_TIME):
        payers += pc.if_else(has_status(found.rows, "ok"), found.rows["key_hash"], None).to_pylist()
    pairs = zip(owners, payers, strict=True)
    return np.array([owner is not None and owner == payer for owner, payer in pairs], bool)


def _unused_answers(
    ids: np.ndarray, lacking: np.ndarray, ledger: Ledger
) -> dict[tuple[int, int], bytes]:
    """The answered ids of these rows' requests that no row has, by request and hash of the key."""
    wanted = np.unique(_requests(ids)[lacking])
    used, unused = sorted_ids(ids[locate(_requests(ids), wanted)[1]]), {}
    for records in ledger.read(("id", "status", "key_hash")):
        stored = ids_of(records)
        found = locate(_requests(stored), wanted)[1] & has_status(records, "ok")
        found[found] = ~locate(stored[found], used)[1]
        owners = records["key_hash"].filter(found).to_pylist()
        for request, owner, own in zip(
            _requests(stored)[found], owners, stored[found], strict=True
        ):
            unused[request, owner] = own
    return unused


def _requests(ids: np.ndarray) -> np.ndarray:
    """The half of each id that equal rows have in common."""
    return ids.view("<u8")[::2]


def _numbered(requests: np.ndarray) -> np.ndarray:
    """Each request with its count among the equal ones mixed in."""
    return np.asarray(requests ^ Seen().count_and_add(requests))


def shared_answers(
    ids: np.ndarray, old_ids: np.ndarray, answered: np.ndarray, result_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """`answered` and `result_ids`, with the first answer for all rows that `dedupe` gives one id.

    If their earlier requests differed, the result is NO_ID, or some would show an answer about
    another row's cells.
    """
    known, firsts = np.unique(ids[answered], return_index=True)
    places, found = locate(ids, known)
    members = np.flatnonzero(found & (ids != NO_ID))
    leaders = np.flatnonzero(answered)[firsts[places[members]]]
    requests = _requests(old_ids)
    mixed = np.isin(leaders, leaders[requests[members] != requests[leaders]])
    answered, result_ids = answered.copy(), result_ids.copy()
    answered[members], result_ids[members] = True, result_ids[leaders]
    result_ids[members[mixed]] = NO_ID
    return answered, result_ids
