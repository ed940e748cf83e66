import threading

import pytest

from loglin_jax.runtime import threads


@pytest.mark.parametrize("count", [0, 1, 2, 50])
def test_results_come_in_order(count):
    assert list(threads.imap(lambda k: k * k, iter(range(count)))) == [k * k for k in range(count)]


def test_a_single_item_stays_on_the_callers_thread():
    assert list(threads.imap(lambda _: threading.get_ident(), [0])) == [threading.get_ident()]


def test_it_reads_only_a_little_ahead_and_passes_errors_on():
    items = iter(range(1000))
    results = threads.imap(lambda k: 1 / (k - 1), items, lead=2)
    assert next(results) == -1 and next(items) <= threads.MOST_THREADS + 3
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_jobs_may_start_jobs_however_few_threads_there_are():
    def total(count):
        return sum(threads.parallel_map(total, [count - 1] * 3)) if count else 1

    assert total(5) == 3**5


def test_two_items_are_worked_on_at_the_same_time():
    meeting = threading.Barrier(2, timeout=30)
    assert sorted(threads.parallel_map(lambda _: meeting.wait(), [0, 1])) == [0, 1]


def test_a_failure_to_read_an_item_comes_after_the_earlier_results():
    results = threads.imap(str, (6 // k for k in (3, 2, 0)))
    assert [next(results), next(results)] == ["2", "3"]
    with pytest.raises(ZeroDivisionError):
        next(results)
