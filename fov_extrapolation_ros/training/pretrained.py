"""ImageNet weights from the Hugging Face hub. Only training and evaluation download anything."""

from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

MOBILENET = "timm/mobilenetv3_large_100.ra_in1k"
VGG = "timm/vgg16.tv_in1k"
DINOV2 = "facebook/dinov2-small"


def download(repository: str) -> dict[str, Tensor]:
    return load_file(hf_hub_download(repository, "model.safetensors"))


def load_into(module: nn.Module, repository: str) -> None:
    """The module's layers must carry the published names. Layers that it lacks are left out."""
    published = download(repository)
    module.load_state_dict({name: published[name] for name in module.state_dict()})
