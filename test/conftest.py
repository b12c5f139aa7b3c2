import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

# ROS traffic stays on this machine, in a domain of its own.
os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = "LOCALHOST"
os.environ["ROS_DOMAIN_ID"] = str(20 + os.getpid() % 80)
if os.environ.get("ROS_DISTRO") == "humble":
    os.environ["ROS_LOCALHOST_ONLY"] = "1"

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
