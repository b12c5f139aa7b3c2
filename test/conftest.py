import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from fov_extrapolation_ros.nodes.processes import keep_to_this_machine

keep_to_this_machine()

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def kitti():
    if not os.environ.get("FOV_KITTI_DATA"):
        pytest.skip("set FOV_KITTI_DATA to a folder of KITTI data, laid out as docs/development.md says")
    return Path(os.environ["FOV_KITTI_DATA"])
