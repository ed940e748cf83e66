import threading

import pytest

from loglin_jax.runtime import threads


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_results_come_in_order(count):
    assert list(threads.ahead(lambda k: k * k, iter(range(count)))) == [k * k for k in range(count)]


def test_a_single_item_stays_on_the_callers_thread():
    assert list(threads.ahead(lambda _: threading.get_ident(), [0])) == [threading.get_ident()]


def test_it_reads_only_a_little_ahead_and_passes_errors_on():
    items = iter(range(1000))
    results = threads.ahead(lambda k: 1 / (k - 1), items, lead=2)
    assert next(results) == -1 and next(items) <= threads.MOST_THREADS + 3
    with pytest.raises(ZeroDivisionError):
        next(results)
