"""The times in pictures' names, as EuRoC, TUM, bag extractors and cameras write them."""

import re
from calendar import timegm
from datetime import datetime

import numpy as np

_SECOND_NS = 10**9
EPOCH_NS = range(9 * 10**8 * _SECOND_NS, 2**31 * _SECOND_NS)  # from 1998 until a ROS stamp overflows
_SHORTEST_PERIOD_NS = 2 * 10**6  # faster than any such camera: the last digits are then a counter
_DATE = re.compile(
    r"(?<!\d)(\d{4})[-_]?(\d\d)[-_]?(\d\d)[-_T ]?(\d\d)[-_:.]?(\d\d)[-_:.]?(\d\d)(?:([-_.]?)(\d{1,9}))?(?!\d)"
)
_EPOCH_SECONDS = re.compile(r"(?<!\d)0*(\d{9,10})(?:([-_.])(\d+))?(?!\d)")
_EPOCH_TICKS = re.compile(r"(?<!\d)0*(\d{12,19})(?!\d)")
_SECONDS = re.compile(r"(?<![\d.])(\d{1,9})(\.)(\d+)\D*$")
_TICKS = re.compile(r"(?<!\d)(\d{1,19})\D*$")


def clock_times_ns(stems: list[str]) -> list[int] | None:
    """From names that hold a date (taken as UTC), or Unix time in s, ms, µs or ns. None unless all of them do."""
    candidates = []
    if dates := _matches(_DATE, stems):
        candidates.append(_with_fractions([_unix_time(each[:6]) for each in dates], dates))
    if seconds := _matches(_EPOCH_SECONDS, stems):
        candidates.append(_with_fractions([int(each[0]) for each in seconds], seconds))
    if ticks := _matches(_EPOCH_TICKS, stems):
        candidates += [[int(each[0]) * unit for each in ticks] for unit in (1, 10**3, 10**6)]
    return next((times for times in candidates if all(each in EPOCH_NS for each in times) and _period_ns(times)), None)


def elapsed_times_ns(stems: list[str]) -> list[int] | None:
    """From a clock that started anywhere: seconds with a point, or µs or ns, known by their step.

    Milliseconds cannot be told from the numbers of every 33rd frame, and are taken for those.
    """
    candidates = []
    if seconds := _matches(_SECONDS, stems):
        candidates.append(_with_fractions([int(each[0]) for each in seconds], seconds))
    elif ticks := _matches(_TICKS, stems):
        candidates += [[int(each[0]) * unit for each in ticks] for unit in (1, 10**3)]
    fitting = (times for times in candidates if 4 * 10**6 <= _period_ns(times) < 4 * _SECOND_NS)
    return next((times for times in fitting if max(times) < EPOCH_NS.stop - _SECOND_NS), None)


def _matches(pattern: re.Pattern[str], stems: list[str]) -> list[tuple[str, ...]]:
    found = [match.groups("") for stem in stems if (match := pattern.search(stem))]
    return found if len(found) == len(stems) else []


def _unix_time(parts: tuple[str, ...]) -> int:
    try:
        return timegm(datetime.strptime(" ".join(parts), "%Y %m %d %H %M %S").timetuple())
    except ValueError:
        return 0


def _with_fractions(seconds: list[int], matches: list[tuple[str, ...]]) -> list[int]:
    """Each match ends with a separator and the digits after it."""
    width = max(len(each[-1]) for each in matches)

    def fraction_ns(whole: int, separator: str, digits: str) -> int:
        # `sec_nsec` is often printed without leading zeros. A float of Unix time never has nine decimals.
        is_count = separator != "." or (width == 9 and whole * _SECOND_NS in EPOCH_NS)
        return int((digits.zfill(width) if is_count else digits).ljust(9, "0")[:9])

    return [whole * _SECOND_NS + fraction_ns(whole, *each[-2:]) for whole, each in zip(seconds, matches, strict=True)]


def _period_ns(times: list[int]) -> float:
    """0 if these cannot be one camera's times."""
    if len(times) == 1:
        return 1
    steps = np.diff(np.array([each - times[0] for each in sorted(times)], float))
    return float(np.median(steps)) if steps.min() > 0 and np.median(steps) >= _SHORTEST_PERIOD_NS else 0
