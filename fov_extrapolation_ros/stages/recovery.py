"""An exception may leave a stage's state half changed, or the state may be its cause. So that state is dropped."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def on_error(forget: Callable[[], None]) -> Iterator[None]:
    try:
        yield
    except BaseException:
        forget()
        raise
