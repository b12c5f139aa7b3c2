"""Weight files: safetensors that name their format, their network and its architecture."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.staging import new_file

FORMAT = 1
_RUN = 32  # values that share a step, when they are stored in 8 bits
SHIPPED = Path(__file__).resolve().parent.parent / "weights"


class Network(nn.Module):
    name: ClassVar[str]
    added: ClassVar[tuple[str, ...]] = ()  # prefixes of the tensors that older files lack
    quantised: ClassVar[tuple[str, ...]] = ()  # prefixes of the matrices that are stored in 8 bits

    def __init__(self, **architecture: Any) -> None:
        """`architecture` holds the subclass's own arguments, which rebuild it."""
        super().__init__()
        self.architecture = architecture

    def migrated(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """An older file's tensors, with what has been added since. That must start so as to change no result."""
        return {name: values for name, values in self.state_dict().items() if name.startswith(self.added)} | tensors


Loaded = TypeVar("Loaded", bound=Network)


def folder_of(setting: str) -> Path:
    return Path(setting).expanduser() if setting else SHIPPED


def file_of(folder: Path, name: str) -> Path:
    return folder / f"{name}.safetensors"


def digest(tensors: dict[str, Tensor]) -> str:
    summed = hashlib.sha256()
    for name in sorted(tensors):
        summed.update(name.encode() + tensors[name].numpy().tobytes())
    return summed.hexdigest()


def identity(module: nn.Module) -> str:
    """A short name for these very weights, for caches."""
    return digest({name: values.cpu() for name, values in module.state_dict().items()})[:12]


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, Any]) -> None:
    """Replaces the file atomically."""
    tensors = {name: values.detach().cpu().contiguous() for name, values in tensors.items()}
    facts = metadata | {"format": FORMAT, "sha256": digest(tensors)}
    with new_file(path, replace=True) as staged:
        staged.write_bytes(save(tensors, {name: json.dumps(value) for name, value in facts.items()}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"there is no {path}: point `weights` at a folder that `train` wrote, or leave it empty")
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            metadata = {name: json.loads(value) for name, value in (file.metadata() or {}).items()}
    except (SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged or not this project's ({error}): copy or install it again") from error
    if metadata.get("format") != FORMAT:
        raise InputError(
            f"{path} has format {metadata.get('format')}, and this version reads {FORMAT}: "
            "use a file that `train` wrote, or upgrade"
        )
    if metadata.get("sha256") != digest(tensors):
        raise InputError(f"{path} is damaged (its checksum differs): copy or install it again")
    return tensors, metadata


def save_network(network: Network, folder: Path) -> None:
    # Kernels lose nothing that matters in half precision; variances would.
    tensors = {name: values.half() if values.dim() > 1 else values for name, values in network.state_dict().items()}
    if not all(torch.isfinite(values).all() for values in tensors.values()):
        raise InputError(f"training the {network.name} network diverged: lower --learning-rate")
    for name in [name for name in tensors if name.startswith(network.quantised) and tensors[name].dim() == 2]:
        runs = network.get_parameter(name).detach().unflatten(1, (-1, _RUN))
        step = (runs.abs().amax(2, keepdim=True) / 127).half().clamp(min=1e-7)
        tensors |= {name: (runs / step).round().clamp(-127, 127).to(torch.int8), f"{name}.step": step}
    write_tensors(
        file_of(folder, network.name), tensors, {"network": network.name, "architecture": network.architecture}
    )


def load_network(kind: type[Loaded], folder: Path) -> Loaded:
    path = file_of(folder, kind.name)
    tensors, metadata = read_tensors(path)
    if metadata.get("network") != kind.name:
        raise InputError(f"{path} holds the {metadata.get('network')} network, not {kind.name}: restore the right file")
    try:
        for name in [each.removesuffix(".step") for each in tensors if each.endswith(".step")]:
            tensors[name] = (tensors[name] * tensors.pop(f"{name}.step").float()).flatten(1)
        network = kind(**metadata["architecture"])
        network.load_state_dict(network.migrated(tensors))
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{path} does not fit this version's {kind.name} network: upgrade, or train it again"
        ) from error
    return network.eval()
