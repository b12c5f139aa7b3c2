"""How a stage's networks and dense steps run: eager, compiled for the CPU, or replayed from a CUDA graph."""

import hashlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import repeat
from pathlib import Path
from threading import Lock
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn

from fov_extrapolation_ros.backends.export import to_onnx
from fov_extrapolation_ros.backends.gpu_check import proven_device
from fov_extrapolation_ros.networks.weights import Loaded, folder_of, identity, load_network
from fov_extrapolation_ros.settings import Settings
from fov_extrapolation_ros.staging import cache_folder, new_file

Shapes = tuple[tuple[int, ...], ...]
Tensors = tuple[Tensor, ...]
Step = TypeVar("Step", bound=Callable[..., Any])
Form = TypeVar("Form")
_SIZES_KEPT = 12
_capturing = Lock()


class Backend:
    """How one stage runs its networks and dense steps. Each is compiled when it is first called with a size."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._is_eager = settings, settings.backend == "eager"
        self.device = proven_device(settings.device)

    def load(self, kind: type[Loaded]) -> Loaded:
        return load_network(kind, folder_of(self._settings.weights)).to(self.device).requires_grad_(False)

    def compiled(self, module: nn.Module) -> Callable[..., Any]:
        """A network: in ONNX Runtime on the CPU, and in half precision on CUDA. It takes and gives float32."""
        if self._is_eager:
            return module
        if self.device.type == "cuda":
            return _per_size(partial(_cuda_graph, partial(_in_half_precision, module)))
        return _per_size(lambda inputs: _onnx_session(module, tuple(tuple(each.shape) for each in inputs)))

    def step(self, definition: Step, kernel: Step | None = None) -> Step:
        """A dense step: tensors of fixed sizes in and out, with no branch on their values and no wait for the host.

        Arguments that are not tensors are constants: each value is compiled for itself.
        On CUDA it is one graph. On the CPU it is the `kernel`, a compiled second form, if there is one.
        """
        if self._is_eager:
            return definition
        if self.device.type == "cuda":
            return cast(Step, _per_size(partial(_cuda_graph, definition)))
        return kernel or definition

    def large_step(self, make: Callable[[Callable[[nn.Module], Any]], Step]) -> Step | None:
        """A dense step with networks in it, as one graph; None off CUDA, where its parts run in their own forms.

        `make` is given what wraps each network. The step may take nested tuples of tensors.
        """
        if self._is_eager or self.device.type != "cuda":
            return None
        return cast(Step, _taking_tuples(make(lambda module: partial(_in_half_precision, module)), self.step))

    def kernel(self, definition: Form, kernel: Form) -> Form:
        """Like `step`, for operations that are too small to be graphs of their own."""
        return kernel if self.device.type == "cpu" and not self._is_eager else definition


def _per_size(compile_for: Callable[[Tensors], Callable[[Tensors], Tensors]]) -> Callable[..., Any]:
    compiled: dict[tuple[Any, ...], Callable[[Tensors], Tensors]] = {}
    looking_up = Lock()  # a result that is read on another thread shares its stage's steps

    def run(*inputs: Any) -> Any:
        shapes = tuple(tuple(each.shape) if isinstance(each, Tensor) else each for each in inputs)
        with looking_up:
            compiled[shapes] = function = compiled.pop(shapes, None) or compile_for(inputs)
            if len(compiled) > _SIZES_KEPT:
                del compiled[next(iter(compiled))]
        outputs = function(inputs)
        return outputs[0] if len(outputs) == 1 else outputs

    return run


def _leaves(tree: Any) -> list[Any]:
    return [leaf for each in tree for leaf in _leaves(each)] if isinstance(tree, tuple) else [tree]


def _refilled(tree: Any, leaves: Iterator[Any]) -> Any:
    if not isinstance(tree, tuple):
        return next(leaves)
    return getattr(tree, "_make", tuple)([_refilled(each, leaves) for each in tree])


def _taking_tuples(function: Callable[..., Any], step: Callable[[Any], Any]) -> Callable[..., Any]:
    """The first leaf is the nesting itself, with no values in it."""
    flat = step(lambda nesting, *leaves: function(*_refilled(nesting, iter(leaves))))
    return lambda *inputs: flat(_refilled(inputs, repeat(None)), *_leaves(inputs))


def _cache_file(module: nn.Module, shapes: Shapes) -> Path:
    code = b"".join(path.read_bytes() for path in sorted(Path(inspect.getfile(identity)).parent.glob("*.py")))
    name = hashlib.sha256(f"{identity(module)}{shapes}{torch.__version__}".encode() + code).hexdigest()[:24]
    return cache_folder() / f"{name}.onnx"


def _onnx_session(module: nn.Module, shapes: Shapes) -> Callable[[Tensors], Tensors]:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    # Spinning threads would take the cores from PyTorch and from the other nodes.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    path, session = _cache_file(module, shapes), None
    with suppress(Exception):  # a missing or damaged file is made again
        session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])
    if session is None:
        model = to_onnx(module, shapes)
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        with suppress(OSError), new_file(path, replace=True) as staged:  # a robot's disk may be read-only
            staged.write_bytes(model)
    names = [each.name for each in session.get_inputs()]

    def run(inputs: Tensors) -> Tensors:
        arrays = {name: each.contiguous().numpy() for name, each in zip(names, inputs, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, arrays)))

    return run


def _as_tuple(outputs: Tensor | Tensors) -> Tensors:
    return outputs if isinstance(outputs, tuple) else (outputs,)


def _in_half_precision(module: nn.Module, *inputs: Tensor) -> Tensor | Tensors:
    with torch.autocast("cuda", torch.float16, cache_enabled=False):
        outputs = module(*inputs)
    return tuple(each.float() for each in outputs) if isinstance(outputs, tuple) else cast(Tensor, outputs).float()


def _cuda_graph(function: Callable[..., Any], example: Tensors) -> Callable[[Tensors], Tensors]:
    graph, in_use = torch.cuda.CUDAGraph(), Lock()  # a result may be read on another thread than its stage's
    device = next(each.device for each in example if isinstance(each, Tensor))
    with _capturing, torch.inference_mode(), torch.cuda.device(device):
        slots = [each.clone() if isinstance(each, Tensor) else each for each in example]
        function(*slots)  # kernels are chosen and loaded outside the graph
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            results = _as_tuple(function(*slots))

    @torch.inference_mode()
    def run(inputs: Tensors) -> Tensors:
        with in_use:
            for slot, values in zip(slots, inputs, strict=True):
                if isinstance(slot, Tensor):
                    slot.copy_(values)
            graph.replay()
            return tuple(each.clone() for each in results)

    return run
