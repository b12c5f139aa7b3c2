"""Tables of poses: TUM's eight columns, or any whose header names a time, a position and a quaternion."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.inputs.transforms import LONGEST_GAP_NS
from fov_extrapolation_ros.recordings.file_times import EPOCH_NS
from fov_extrapolation_ros.recordings.tables import is_number, rows_of

_TUM = "timestamp tx ty tz qx qy qz qw"
# Each column's names, best first, without case, punctuation and unit. EuRoC's are `p_RS_R_x` and `q_RS_x`.
_NAMES = {
    "timestamp": (".*stamp(secs?)?", "t|ts|secs?|seconds|.*time(secs?)?"),
    **{f"t{axis}": (f"(|t|p|prsr|pos|.*position|.*translation){axis}|{axis}pos(ition)?",) for axis in "xyz"},
    **{f"q{axis}": (f"(q|qrs|quat|.*quaternion|.*orientation|.*rotation){axis}",) for axis in "xyzw"},
    "nanoseconds": ("(.*stamp|time)?n(ano)?secs?",),
}
_TIME_UNITS_NS = {"s": 10**9, "ms": 10**6, "us": 10**3, "µs": 10**3, "ns": 1}
_LENGTH_UNITS_M = {"": 1.0, "m": 1.0, "cm": 0.01, "mm": 0.001}
_UNIT = re.compile(r"(.*?)(?:\s*[\[(]([^\])]*)[\])]|[ _]([mnuµ]?s|[cm]?m))?")
_MISSING = ("", "nan", "-nan", "na", "n/a", "#n/a", "null", "none")


@dataclass(frozen=True)
class PoseFile:
    stamps_ns: np.ndarray  # rising
    poses: np.ndarray  # (N, 4, 4); NaN in a row that has none, as when a tracker was lost
    axes: str  # `optical` or `body`, if a comment says so


@dataclass(frozen=True)
class _Layout:
    columns: dict[str, int]  # by the keys of _NAMES
    count: int
    time_unit: str = ""
    metres: tuple[float, ...] = (1.0, 1.0, 1.0)


def read_poses(path: Path) -> PoseFile:
    layout, axes, times = None, "", []
    rows: list[list[float]] = []
    for number, fields in rows_of(path):
        try:
            # A title may hold a number, and a row may hold text.
            if fields[0].startswith("#") or sum(map(is_number, fields)) < (1 if rows else 3):
                layout = _named_layout(fields) or layout
                axes = "".join(re.findall(r"^#\W*axes\W+(optical|body)", " ".join(fields).lower())) or axes
            else:
                layout = layout or _tum_layout(fields, path)
                times.append(_time(fields, layout))
                rows.append(_pose(fields, layout))
        except ValueError as error:
            raise InputError(f"line {number} of {path} {error}") from None
    numbers = np.reshape(rows, (-1, 7))
    if layout is None or np.isnan(numbers).all():
        raise InputError(f"{path} holds no pose: write `{_TUM}` on each line")
    stamps_ns, order = np.unique(_stamps_ns(times, layout.time_unit, path), return_index=True)
    numbers, poses = numbers[order], np.full((len(order), 4, 4), np.nan)
    known = ~np.isnan(numbers[:, 0])
    poses[known] = np.eye(4)
    poses[known, :3, :3] = Rotation.from_quat(numbers[known, 3:]).as_matrix()
    poses[known, :3, 3] = numbers[known, :3] * layout.metres
    return PoseFile(stamps_ns, poses, axes)


def _named_layout(fields: list[str]) -> _Layout | None:
    """None if this line is no header."""
    # Without the `#` or `# format:` that may stand before the first name.
    fields = re.sub(r"^#+\n?(.*:\n?)?", "", "\n".join(fields).lower()).split("\n")
    parts = [match.groups("") for each in fields if (match := _UNIT.fullmatch(each))]
    names, units = [re.sub(r"[\W_]", "", each[0]) for each in parts], [(a + b).strip() for _, a, b in parts]
    columns = {}
    for key, patterns in _NAMES.items():
        if found := [n for pattern in patterns for n, name in enumerate(names) if re.fullmatch(pattern, name)]:
            columns[key] = found[0]
    if len(columns) < 4:
        return None
    if columns.get("tx") == 1:
        columns.setdefault("timestamp", 0)
    if missing := [key for key in _TUM.split() if key not in columns]:
        raise ValueError(f"names no column {', '.join(missing)}: name the time, position and quaternion `{_TUM}`")
    lengths = [units[columns[f"t{axis}"]] for axis in "xyz"]
    if unknown := set(lengths) - _LENGTH_UNITS_M.keys():
        raise ValueError(f"has positions in `{unknown.pop()}`: give them in m, cm or mm")
    return _Layout(columns, len(names), units[columns["timestamp"]], tuple(_LENGTH_UNITS_M[each] for each in lengths))


def _tum_layout(fields: list[str], path: Path) -> _Layout:
    count = sum(map(bool, fields))
    if count != 8:
        raise ValueError(f"has {count} values: give `{_TUM}`, or name the columns in a header")
    if path.suffix.lower() == ".csv" and fields[0].isdecimal() and int(fields[0]) in EPOCH_NS:
        raise ValueError("may have its quaternion's w first, as in EuRoC, or last: name the columns in a header")
    return _Layout({key: n for n, key in enumerate(_TUM.split())}, count)


def _value(fields: list[str], layout: _Layout, key: str) -> str:
    if len(fields) <= max(layout.columns.values()) or any(fields[layout.count :]):
        raise ValueError(f"has {len(fields)} values where the table has {layout.count} columns: correct or remove it")
    text = fields[layout.columns[key]]
    if is_number(text):
        return text.replace(",", ".")
    if text.lower() in _MISSING and key not in ("timestamp", "nanoseconds"):
        return "nan"
    raise ValueError(f"has `{text}` for its {key}: write a plain number")


def _time(fields: list[str], layout: _Layout) -> Decimal:
    """A float would lose the nanoseconds of Unix time."""
    time = Decimal(_value(fields, layout, "timestamp"))
    return time + Decimal(_value(fields, layout, "nanoseconds")) / 10**9 if "nanoseconds" in layout.columns else time


def _pose(fields: list[str], layout: _Layout) -> list[float]:
    numbers = [float(_value(fields, layout, key)) for key in _TUM.split()[1:]]
    length = math.hypot(*numbers[3:])
    if not (length and all(map(math.isfinite, numbers))):
        return [math.nan] * 7
    if abs(length - 1) > 0.02:
        raise ValueError(f"has a quaternion of length {length:.3g}: check that the columns are `{_TUM}`")
    return numbers


def _stamps_ns(times: list[Decimal], unit: str, path: Path) -> np.ndarray:
    """Without a stated unit, they are Unix time in any, or else seconds."""
    distinct = sorted(set(times))
    if len(distinct) <= len(times) / 2:
        raise InputError(f"the times in {path} repeat, as when a spreadsheet has rounded them: export it again")
    steps = sorted(after - before for before, after in pairwise(distinct)) or [Decimal(0)]
    unix = [each for each in _TIME_UNITS_NS.values() if int(distinct[0] * each) in EPOCH_NS]
    unit_ns = _TIME_UNITS_NS.get(unit) or next(iter(unix), 10**9)
    step = steps[(len(steps) - 1) // 2]
    if step * unit_ns > LONGEST_GAP_NS or max(-distinct[0], distinct[-1]) * unit_ns > EPOCH_NS.stop:
        raise InputError(
            f"the times in {path} go from {distinct[0]} in steps of {step}: give a pose at least every "
            f"{LONGEST_GAP_NS // 10**9} s, in seconds or with the unit in the header, as in `timestamp [ms]`"
        )
    return np.array([int(each * unit_ns) for each in times])
