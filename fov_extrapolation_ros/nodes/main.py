"""The nodes' executables. Heavy imports wait until Ctrl-C is handled, so that it never prints a traceback."""

import gc
import os
import signal
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from threading import Event, Thread
from typing import Any

from fov_extrapolation_ros.allocator import keep_freed_memory, loading
from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.nodes.dependencies import import_advice
from fov_extrapolation_ros.nodes.transport import use_large_transport
from fov_extrapolation_ros.settings import CAMERA_NODES, PIPELINE_NODES

# Exit codes. Starting again cannot help a node that refused its settings, but it can help one that broke.
REFUSED, BROKEN = 1, os.EX_SOFTWARE
_HEAVY_STAGES = 3


@contextmanager
def _process() -> Iterator[Event]:
    """Yields the event that a signal sets."""
    stopping = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: Thread(target=stopping.set).start())
    use_large_transport()
    keep_freed_memory()
    try:
        import rclpy
        from rclpy.signals import SignalHandlerOptions

        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
        try:
            yield stopping
        finally:
            # Unloading PyTorch can outlast launch's patience, and its SIGTERM would turn a clean end into a failure.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
            rclpy.shutdown()
    except ModuleNotFoundError as error:
        sys.exit(f"error: {import_advice(error)}")
    except (InputError, OSError) as error:
        sys.exit(f"error: {error}")


def _spin(nodes: list[Any], running: Callable[[], bool]) -> None:
    from rclpy.executors import SingleThreadedExecutor

    executor = SingleThreadedExecutor()
    for node in nodes:
        executor.add_node(node)
    while running():
        executor.spin_once(timeout_sec=0.1)


def _spin_apart(nodes: list[Any], running: Callable[[], bool]) -> None:
    """An executor visits all of its nodes' services for every message, so the first, which gets most, has its own."""
    ended = Event()

    def spin(own: list[Any]) -> None:
        try:
            _spin(own, lambda: running() and not ended.is_set())
        finally:
            ended.set()

    with ThreadPoolExecutor(1, "executor") as thread:
        others = thread.submit(spin, nodes[1:]) if nodes[1:] else None
        spin(nodes[:1])
        if others:
            others.result()


def _made(names: tuple[str, ...]) -> list[Any]:
    """Where there are several, the first is `depth_pose`, and the others take its results by reference."""

    def standalone(name: str) -> Any:
        return getattr(import_module(f"{__package__}.{name}"), name.title().replace("_", "") + "Node")()

    first = standalone(names[0])
    if len(names) == 1:
        return [first]
    from fov_extrapolation_ros.nodes.one_process import follower

    return [first, *(follower(name, first) or standalone(name) for name in names[1:])]


def _run_stages(*names: str) -> None:
    with _process() as stopping:
        from rclpy.lifecycle import TransitionCallbackReturn

        with loading():
            from fov_extrapolation_ros.backends.devices import share_cores

            share_cores(_HEAVY_STAGES)
            nodes = _made(names)
        try:
            for node in nodes:
                if node.trigger_configure() != TransitionCallbackReturn.SUCCESS:
                    raise InputError(node.failure)
            for node in nodes:
                node.trigger_activate()
            gc.freeze()  # a full collection over PyTorch's and Numba's objects would cost a frame or two
            try:
                _spin_apart(nodes, lambda: not (stopping.is_set() or any(node.is_broken for node in nodes)))
            except Exception:
                traceback.print_exc()
            if not stopping.is_set():
                sys.exit(BROKEN)
        finally:
            for node in nodes:
                node.on_shutdown(None)
                node.destroy_node()


def depth_pose() -> None:
    _run_stages("depth_pose")


def aggregator() -> None:
    _run_stages("aggregator")


def stereo_view() -> None:
    _run_stages("stereo_view")


def planner() -> None:
    _run_stages("planner")


def camera() -> None:
    _run_stages(*CAMERA_NODES)


def pipeline() -> None:
    _run_stages(*PIPELINE_NODES)


def player() -> None:
    with _process() as stopping:
        with loading():
            from fov_extrapolation_ros.nodes.player import PlayerNode

        node, finished = PlayerNode(stopping), Event()
        spinner = Thread(target=_spin, args=([node], lambda: not finished.is_set()))
        spinner.start()
        try:
            node.play()
        finally:
            finished.set()
            spinner.join()
            node.destroy_node()
