"""Threads that share the making of their items."""

import collections
import functools
import time
from concurrent import futures

import pytest

from loglin_jax.runtime import lockstep


def together(*plans):
    """Each plan takes a function from a name and a length to that stream. Also: what was made."""
    made, group = collections.Counter(), lockstep.Lockstep(len(plans))

    def items_from(name, length, first):
        for number in range(first, length):
            made[name] += 1
            if name == "faulty" and number == 2:
                raise ValueError
            yield name, number

    def run(member):
        def stream(name, length):
            return group.stream(member, name, functools.partial(items_from, name, length))

        try:
            return plans[member](stream)
        finally:
            group.leave(member)

    with futures.ThreadPoolExecutor(len(plans)) as pool:
        return [pool.submit(run, member) for member in range(len(plans))], made


def alone(plan):
    return plan(lambda name, length: ((name, number) for number in range(length)))


def with_a_look_at(step):
    def plan(stream):
        seen = []
        for item in stream("epoch", 20):
            seen += [item, *(stream("valid", 5) if item[1] == step else ())]
        return seen

    return plan


def test_each_item_is_made_once():
    plan = with_a_look_at(7)
    done, made = together(plan, plan, plan)
    assert [each.result() for each in done] == [alone(plan)] * 3
    assert made == {"epoch": 20, "valid": 5}


def test_a_member_that_asks_for_other_items_or_stops_holds_up_nobody():
    plans = with_a_look_at(7), with_a_look_at(15), lambda stream: next(stream("epoch", 20))
    assert [each.result() for each in together(*plans)[0]] == list(map(alone, plans))


def test_a_failure_reaches_every_member():
    for each in together(*[lambda stream: list(stream("faulty", 5))] * 2)[0]:
        with pytest.raises(ValueError):
            each.result()


def test_the_leader_waits_for_the_slowest():
    taken = []

    def slow(stream):
        time.sleep(0.1)
        return len(taken), list(stream("epoch", 20))

    done, _ = together(lambda stream: [taken.append(x) for x in stream("epoch", 20)], slow)
    assert done[1].result()[0] <= lockstep.MOST_AHEAD and len(taken) == 20
