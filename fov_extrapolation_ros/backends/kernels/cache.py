"""Compiled kernels on disk.

Numba's own cache overlooks a change to an imported constant or function, raises on a damaged file, and does not read
a folder that it cannot write.
"""

import hashlib
import inspect
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

import numba
import numpy as np
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from fov_extrapolation_ros.staging import cache_folder, new_file

_DIGEST_BYTES = hashlib.sha256().digest_size
_LIBRARIES = {"numba", "numpy", "torch", *sys.stdlib_module_names}


class KernelCache(NullCache):
    """A file starts with a digest of the kernel's inputs and its own content, so stale and damaged ones are missed."""

    def __init__(self, function: Callable[..., None], options: str) -> None:
        self._name = f"{function.__module__}.{function.__qualname__}"
        self._inputs = b"\0".join([options.encode(), *_compiled_in(function, (), set())])
        beside_code = Path(inspect.getfile(function)).with_name("__pycache__")
        self._folders = Path(os.environ.get("NUMBA_CACHE_DIR") or beside_code), cache_folder()

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        for path in self._paths(signature, context.codegen()):
            with suppress(OSError):
                data = path.read_bytes()
                if data[:_DIGEST_BYTES] == self._digest(content := data[_DIGEST_BYTES:]):
                    return CompileResult._rebuild(context, *pickle.loads(content))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses of this process
            return
        content = dumps(compiled._reduce())
        for path in self._paths(signature, compiled.codegen):
            with suppress(OSError):  # a robot's disk may be read-only
                with new_file(path, replace=True) as staged:
                    staged.write_bytes(self._digest(content) + content)
                return

    def _digest(self, content: bytes) -> bytes:
        return hashlib.sha256(self._inputs + content).digest()

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        target = f"{signature} {codegen.magic_tuple()} {numba.__version__} {sys.implementation.cache_tag}"
        name = f"{self._name}-{hashlib.sha256(target.encode()).hexdigest()[:16]}.kernel"
        return [folder / name for folder in self._folders]


def _compiled_in(value: Any, names: tuple[str, ...], seen: set[Any]) -> Iterator[bytes]:
    """The source of each function that a value leads to, the libraries' apart, and the value of each constant.

    `names` are those in the code that uses the value, and so include the attributes that it reads.
    """
    value = getattr(value, "py_func", value)
    is_own = _package_of(value) not in _LIBRARIES
    if is_own and inspect.isfunction(value):
        if value not in seen:
            seen.add(value)
            yield Path(inspect.getfile(value)).read_bytes()
            names = _names_in(value.__code__)
            used = [value.__globals__[name] for name in names if name in value.__globals__]
            used += [cell.cell_contents for cell in value.__closure__ or ()]
            yield from _compiled_in((*used, value.__defaults__), names, seen)
    elif is_own and (inspect.ismodule(value) or inspect.isclass(value)):
        read = tuple(getattr(value, name) for name in names if hasattr(value, name))
        yield from _compiled_in(read, names, seen)
    elif isinstance(value, tuple):
        for each in value:
            yield from _compiled_in(each, names, seen)
    elif isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype}{value.shape}".encode() + value.tobytes()
    else:
        yield (getattr(value, "__name__", None) or repr(value)).encode()


def _package_of(value: Any) -> str:
    module = value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None)
    return str(module).partition(".")[0]


def _names_in(code: CodeType) -> tuple[str, ...]:
    nested = (name for each in code.co_consts if isinstance(each, CodeType) for name in _names_in(each))
    return (*code.co_names, *nested)
