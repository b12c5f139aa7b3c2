"""Work that waits for its turn. Only the newest is ever done, so there is never a backlog."""

import time
from collections import deque
from collections.abc import Callable
from threading import Condition
from typing import Any

_CAPACITY = 32
_POLL_S = 0.005


class Inbox:
    def __init__(self) -> None:
        self._changed = Condition()
        self._waiting: deque[tuple[float, Any]] = deque(maxlen=_CAPACITY)
        self.dropped = 0

    def put(self, item: Any) -> None:
        with self._changed:
            self.dropped += len(self._waiting) == _CAPACITY
            self._waiting.append((time.monotonic(), item))
            self._changed.notify()

    def clear(self) -> None:
        with self._changed:
            self._waiting.clear()

    def take(self, is_ready: Callable[[Any, float], bool], timeout_s: float) -> tuple[float, Any] | None:
        """The newest item that is ready after the seconds it has waited, and when it came. Older ones are dropped."""
        deadline = time.monotonic() + timeout_s
        with self._changed:
            while (now := time.monotonic()) < deadline:
                for older, (arrived, item) in reversed(list(enumerate(self._waiting))):
                    if is_ready(item, now - arrived):
                        for _ in range(older + 1):
                            self._waiting.popleft()
                        self.dropped += older
                        return arrived, item
                # What an item waits for, such as TF, arrives without notice.
                self._changed.wait(_POLL_S if self._waiting else deadline - now)
        return None
