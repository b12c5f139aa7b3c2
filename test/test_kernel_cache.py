"""Kernels are compiled again exactly when the cache cannot serve them."""

import sys
from importlib import import_module, invalidate_caches
from pathlib import Path

import numpy as np
import pytest
import torch

from fov_extrapolation_ros.backends.kernels.pointwise import pointwise

KERNEL = """
from fov_extrapolation_ros.backends.kernels.compiling import filled, kernel
from tuned import constants
from tuned.constants import GAIN
from tuned.helpers import shifted

@kernel(filled(1))
def fill(values):
    values[0] = shifted(GAIN) * constants.SIGN

def formula(values):
    return (GAIN * values,)
"""
HELPERS = """
from fov_extrapolation_ros.backends.kernels.compiling import inlined
from tuned.constants import OFFSET

@inlined
def shifted(value):
    return value + OFFSET
"""


def forget_modules():
    for name in [name for name in sys.modules if name.partition(".")[0] == "tuned"]:
        del sys.modules[name]
    invalidate_caches()


@pytest.fixture
def package(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("NUMBA_CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    (folder := tmp_path / "tuned").mkdir()
    constants = "GAIN, OFFSET, SIGN, UNUSED = 2, 10, 1, 0"
    for name, text in {"__init__": "", "loop": KERNEL, "helpers": HELPERS, "constants": constants}.items():
        (folder / f"{name}.py").write_text(text)
    yield folder
    forget_modules()


def started():
    """The kernel's result, and whether it had to be compiled."""
    forget_modules()
    fill, values = import_module("tuned.loop").fill, np.zeros(1, np.float32)
    fill(values)
    return values[0], bool(fill.stats.cache_misses)


def edit(path, before, after):
    path.write_text(path.read_text().replace(before, after))


def test_a_change_to_what_a_kernel_uses_compiles_it_again_and_no_other_does(package):
    assert [started(), started()] == [(12, True), (12, False)]
    for name, before, after, wanted in [
        ("constants", "1, 0", "1, 7", (12, False)),
        ("constants", "= 2", "= 5", (15, True)),
        ("constants", "10", "20", (25, True)),
        ("constants", "1, 7", "-1, 7", (-25, True)),
        ("helpers", "+", "-", (15, True)),
    ]:
        edit(package / f"{name}.py", before, after)
        assert started() == wanted
    assert len(list(package.rglob("*.kernel"))) == 1


def test_a_formula_follows_its_imported_constant(package, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(package))
    for gain in (2, 5):
        edit(package / "constants.py", "= 2", f"= {gain}")
        forget_modules()
        assert pointwise(import_module("tuned.loop").formula, torch.ones(1)).item() == gain


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-100], lambda data: data[:500] + bytes(99) + data[599:]],
    ids=["empty", "cut off", "zeroed"],
)
def test_a_damaged_file_is_made_again(package, damage):
    started()
    (path,) = package.rglob("*.kernel")
    path.write_bytes(damage(path.read_bytes()))
    assert [started(), started()] == [(12, True), (12, False)]


def test_a_read_only_install_reads_its_cache_or_else_keeps_one_in_the_home_folder(package, monkeypatch):
    started()
    make, locked = Path.mkdir, [package]

    def make_unless_locked(path, *arguments, **options):  # permissions would not stop root
        if any(path.is_relative_to(each) for each in locked):
            raise OSError(30, "Read-only file system")
        make(path, *arguments, **options)

    monkeypatch.setattr(Path, "mkdir", make_unless_locked)
    assert started() == (12, False) and not (package.parent / "home").exists()
    edit(package / "constants.py", "= 2", "= 5")
    assert [started(), started()] == [(15, True), (15, False)]
    locked.append(package.parent)
    edit(package / "constants.py", "= 5", "= 6")
    assert started() == (16, True)
