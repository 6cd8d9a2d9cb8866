"""Sorting and searching ids by their first bytes gives what comparing whole ids gives."""

import numpy as np
import pytest

from rowcall.storage import ID
from rowcall.storage.id_order import IdSearch, id_order, sorted_ids


def similar_ids(rng, count):
    """Ids that often share their first bytes, or all, and that have zero bytes at either end."""
    return rng.choice(np.uint8([0, 1, 255]), (count, 4)).repeat([3, 1, 6, 6], 1).view(ID).ravel()


@pytest.mark.parametrize("count", [0, 1, 2, 5, 40, 500])
def test_the_order_is_that_of_whole_ids_and_then_of_the_tie_breakers(count):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        ids, (first, second) = similar_ids(rng, count), rng.integers(-2, 2, (2, count))
        assert id_order(ids).tolist() == np.argsort(ids, kind="stable").tolist()
        assert id_order(ids, first, second).tolist() == np.lexsort((second, first, ids)).tolist()


@pytest.mark.parametrize("count", [0, 1, 2, 5, 40, 500])
def test_a_search_finds_every_place_of_an_id_and_no_other(count):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        among, wanted = sorted_ids(similar_ids(rng, count)), similar_ids(rng, 60)
        search = IdSearch(among)
        assert search.locate(wanted)[1].tolist() == np.isin(wanted, among).tolist()
        for one, first, end in zip(wanted, *search.spans(wanted), strict=True):
            assert list(range(first, end)) == np.flatnonzero(among == one).tolist()
