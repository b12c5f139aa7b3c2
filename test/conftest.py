import logging
import os
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from fov_extrapolation_ros.bringup.isolation import keep_to_this_machine

keep_to_this_machine()

# Not importorskip: launch_testing imports every module as it collects, and one skip would then skip the whole folder.
collect_ignore = (
    []
    if find_spec("accelerate") and find_spec("torchmetrics")
    else ["test_training.py", "test_stepping.py", "test_aggregator_training.py", "test_evaluation.py"]
)

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_report_header():
    return [f'left out, since it needs pip install ".[train]": {name}' for name in collect_ignore]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests share their fixtures. No two tests of ROS run at once, so they cannot hear each other."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("ros" if item.path.parent.name == "ros" else item.path.stem))


@pytest.fixture(autouse=True)
def audible_logs():
    """Importing ROS's launch stops every later logger from reaching caplog."""
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("fov_extrapolation_ros"):
            logging.getLogger(name).propagate = True
    logging.getLogger("fov_extrapolation_ros").propagate = True


@pytest.fixture(scope="session", params=["cpu", *(["cuda"] if torch.cuda.is_available() else [])])
def device(request):
    return torch.device(request.param)


@pytest.fixture(scope="session")
def kitti():
    if not os.environ.get("FOV_KITTI_DATA"):
        pytest.skip("set FOV_KITTI_DATA to a folder of KITTI data, laid out as docs/development.md says")
    return Path(os.environ["FOV_KITTI_DATA"])
