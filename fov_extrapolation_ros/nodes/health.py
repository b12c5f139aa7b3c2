"""What a node says about itself on /diagnostics."""

import statistics
import time
from collections import deque

from diagnostic_msgs.msg import DiagnosticStatus, KeyValue

SILENCE_S = 2.0
_WINDOW_S = 5.0


class Health:
    def __init__(self) -> None:
        self._answers: deque[tuple[float, float]] = deque(maxlen=200)  # when, and how long after arrival
        self._started = time.monotonic()
        self._fault = (-_WINDOW_S, "")
        self._frames = self._faults = 0

    def answered(self, arrived: float) -> None:
        now = time.monotonic()
        self._answers.append((now, now - arrived))
        self._frames += 1

    def failed(self, cause: str) -> None:
        self._fault = time.monotonic(), cause
        self._faults += 1

    @property
    def has_answered(self) -> bool:
        return self._frames > 0

    @property
    def is_idle(self) -> bool:
        return time.monotonic() - (self._answers[-1][0] if self._answers else self._started) > SILENCE_S

    def status(self, name: str, waiting_for: str, warning: str, facts: dict[str, object]) -> DiagnosticStatus:
        now = time.monotonic()
        recent = [each for each in list(self._answers) if now - each[0] < _WINDOW_S]
        span = recent[-1][0] - recent[0][0] if recent else 0
        values = {
            "rate_hz": f"{(len(recent) - 1) / span if span else 0:.1f}",
            "latency_ms": f"{1e3 * statistics.median(each[1] for each in recent):.0f}" if recent else "",
            "frames": self._frames,
            "refused": self._faults,
            "waiting_for": waiting_for,
        }
        level, message = DiagnosticStatus.OK, "running"
        if now - self._fault[0] < _WINDOW_S:
            level, message = DiagnosticStatus.WARN if recent else DiagnosticStatus.ERROR, self._fault[1]
        elif waiting_for or warning:
            level, message = (
                DiagnosticStatus.WARN,
                "; ".join(filter(None, [waiting_for and f"waiting for {waiting_for}", warning])),
            )
        pairs = [KeyValue(key=key, value=str(value)) for key, value in (values | facts).items()]
        return DiagnosticStatus(level=level, name=name, message=message, hardware_id=str(facts["device"]), values=pairs)
