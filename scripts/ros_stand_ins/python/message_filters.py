"""A stand-in for message_filters: matching messages by their exact stamps."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from fov_extrapolation_ros.inputs.transforms import stamp_ns


class SimpleFilter:
    def __init__(self) -> None:
        self._listeners: list[Callable[..., None]] = []

    def registerCallback(self, listener: Callable[..., None]) -> None:
        self._listeners.append(listener)

    def signalMessage(self, *messages: Any) -> None:
        for listener in self._listeners:
            listener(*messages)


class Subscriber(SimpleFilter):
    def __init__(self, node: Any, kind: type, topic: str, **options: Any) -> None:
        super().__init__()
        self.sub = node.create_subscription(kind, topic, self.signalMessage, **options)


class TimeSynchronizer(SimpleFilter):
    def __init__(self, filters: Sequence[SimpleFilter], queue_size: int) -> None:
        super().__init__()
        self._queue_size = queue_size
        self.queues: list[dict[int, Any]] = [{} for _ in filters]
        for source, queue in zip(filters, self.queues, strict=True):
            source.registerCallback(partial(self._file, queue))

    def _file(self, queue: dict[int, Any], message: Any) -> None:
        stamp = stamp_ns(message)
        queue[stamp] = message
        if len(queue) > self._queue_size:
            queue.pop(min(queue))
        if all(stamp in each for each in self.queues):
            self.signalMessage(*[each.pop(stamp) for each in self.queues])
