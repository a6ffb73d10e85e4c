"""Reads frames in a background thread.

A live source is read continuously, so that no stale frames queue in a driver's or socket's buffer.
A pipe is read there because a signal does not interrupt FFmpeg's blocking read.
"""

from __future__ import annotations

import collections
import contextlib
from queue import SimpleQueue
from threading import Event, Thread
from typing import Callable, Generator, Iterator, TypeVar

from soyedge.video.capture import TIMEOUT_SECONDS

Item = TypeVar("Item")


def iter_in_thread(
    produce: Callable[[Event], Generator[Item, None, None]], drop_unread: bool
) -> Iterator[Item]:
    """Yield the items of `produce(stop)`, through a buffer of one. `stop` is set on closing.

    drop_unread: whether a new item replaces an unread one, instead of blocking the producer.
    """
    # Not a Condition: a KeyboardInterrupt inside its `notify` leaves it unusable.
    written: SimpleQueue[bool] = SimpleQueue()  # True after each item, and False at the end
    emptied: SimpleQueue[None] = SimpleQueue()
    buffer: collections.deque[Item] = collections.deque(maxlen=1)
    errors: list[Exception] = []
    stop = Event()

    def run_producer() -> None:
        try:
            with contextlib.closing(produce(stop)) as items:
                for index, item in enumerate(items):
                    if index and not drop_unread:
                        emptied.get()
                    if stop.is_set():
                        return
                    buffer.append(item)
                    written.put(True)
        except Exception as error:
            errors.append(error)
        finally:
            written.put(False)

    producer = Thread(target=run_producer, daemon=True)
    producer.start()
    try:
        while written.get():
            if buffer:
                item = buffer.pop()
                if not drop_unread:
                    emptied.put(None)
                yield item
        if errors:
            raise errors[0]
    finally:
        stop.set()
        emptied.put(None)
        producer.join(2 * TIMEOUT_SECONDS if drop_unread else 1)  # a pipe's read has no timeout
