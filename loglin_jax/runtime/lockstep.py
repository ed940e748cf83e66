"""Threads that ask for the same items in the same order, and share the work of making them."""

import collections
import itertools
import threading
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

Item = TypeVar("Item")
# `Lockstep.stream`, for one member.
Stream = Callable[[Hashable, Callable[[int], Iterator[Any]]], Iterator[Any]]

MOST_AHEAD = 3  # items that are kept for the slowest member


class Lockstep:
    """Whoever is first to ask for an item makes it, and waits if it gets far ahead of the others.

    A member that asks for something else than they did goes on alone. So the slowest never waits
    for another to ask, and what a member gets is always what it would have made itself.
    """

    def __init__(self, members: int) -> None:
        self._changed = threading.Condition()
        self._taken = dict.fromkeys(range(members), 0)  # how many items each has had
        self._kept = collections.deque[tuple[Hashable, Future[Any]]]()
        self._dropped = 0

    def stream(
        self, member: int, name: Hashable, items_from: Callable[[int], Iterator[Item]]
    ) -> Iterator[Item]:
        """The items from 0 on. Equal names must mean equal items, none of which is None."""
        source = None
        for number in itertools.count():
            slot, is_first = self._next(member, (name, number))
            if slot is None:
                yield from items_from(number)
                return
            if is_first:
                try:
                    source = source or items_from(number)
                    slot.set_result((next(source, None), source))
                except BaseException as error:
                    slot.set_exception(error)
            item, source = slot.result()
            if item is None:
                return
            yield item

    def leave(self, member: int) -> None:
        """Each member must, when it is done or has failed."""
        with self._changed:
            self._taken.pop(member, None)
            self._drop_taken()

    def _next(self, member: int, name: Hashable) -> tuple[Future[Any] | None, bool]:
        with self._changed:
            self._changed.wait_for(lambda: self._taken.get(member, 0) - self._dropped < MOST_AHEAD)
            if member not in self._taken:
                return None, False
            place = self._taken[member] - self._dropped
            if is_first := place == len(self._kept):
                self._kept.append((name, Future()))
            asked, slot = self._kept[place]
            if asked != name:
                self.leave(member)
                return None, False
            self._taken[member] += 1
            self._drop_taken()
            return slot, is_first

    def _drop_taken(self) -> None:
        while self._kept and all(taken > self._dropped for taken in self._taken.values()):
            self._kept.popleft()
            self._dropped += 1
        self._changed.notify_all()
