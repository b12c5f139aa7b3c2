"""Text tables as programs, spreadsheets and people write them."""

import csv
import re
from collections.abc import Iterator
from pathlib import Path

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.yaml_files import read_text

_MAX_MB = 100
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d{1,3})?")


def is_number(field: str) -> bool:
    return bool(_NUMBER.fullmatch(field))


def rows_of(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Each line that is not blank, with its number. A comment line keeps its `#`."""
    for number, line in enumerate(read_text(path, _MAX_MB).replace("−", "-").splitlines(), 1):
        try:
            fields = [each.strip().strip("\"'") for each in _fields(re.sub(r"(?<=\d) +#.*", "", line))]
        except csv.Error as error:
            raise InputError(f"line {number} of {path} is no row of a table ({error}): check the file") from error
        if any(fields):
            yield number, fields


def _fields(line: str) -> list[str]:
    words = re.sub(r"\s+(?=[\[(])", "", line).split()  # a unit in brackets belongs to its column's name
    has_decimal_commas = len(words) > 1 and all(is_number(each.strip('"')) for each in words if "," in each)
    if ";" in line:
        delimiter = ";"
    elif "," in line and not has_decimal_commas:
        delimiter = ","
    elif "\t" in line and not re.search(r"\d +[-\d]|\t\t+[-\d]", line):
        delimiter = "\t"
    else:
        return words
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
