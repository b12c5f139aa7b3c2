"""The packages, and scripts/setup up to what it asks pip for. The pip here only prints that, and fails."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from support import ROOT

PIP = "import sys; print('asked for', *sys.argv[1:]); sys.exit('-e' in sys.argv)"


def set_up(clone, **variables):
    """As a user whose `python3` is the one that runs these tests."""
    environment = {name: value for name, value in os.environ.items() if name not in ("ROS_DISTRO", "VIRTUAL_ENV")}
    environment |= {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH": str(clone / "fakes")}
    words = ["bash", "-c", "source scripts/setup"]
    done = subprocess.run(words, cwd=clone, env=environment | variables, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    return done.stderr


def test_the_users_torch_is_kept_unless_it_is_too_old(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "setup.py", tmp_path)
    metadata = tmp_path / "fakes/torch-0.dist-info/METADATA"
    metadata.parents[1].mkdir()
    (tmp_path / "fakes/pip.py").write_text(PIP)
    said = set_up(tmp_path)
    assert "-e .[test,train]" in said and "torch==" not in said

    metadata.parent.mkdir()
    for version, is_replaced in (("2.5.0a0+872d972e41.nv24.8", False), ("2.10.0+cpu", False), ("2.4.1", True)):
        metadata.write_text(f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\n")
        assert ("torch==" in set_up(tmp_path)) == is_replaced


def test_a_missing_ros_package_is_named_before_anything_is_installed(tmp_path):
    for path in ("scripts/setup", "fov_extrapolation_ros/nodes/dependencies.py"):
        (tmp_path / path).parent.mkdir(parents=True)
        shutil.copy(ROOT / path, tmp_path / path)
    (tmp_path / "fakes").mkdir()
    (tmp_path / "fakes/sitecustomize.py").write_text("import sys; sys.modules['cv_bridge'] = None")
    assert "sudo apt install ros-humble-cv-bridge" in set_up(tmp_path, ROS_DISTRO="humble")
    assert not (tmp_path / ".venv-humble").exists()


def test_the_packages_have_the_changelogs_newest_version():
    version = re.search(r"^## (\d\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]
    assert f'version="{version}"' in (ROOT / "setup.py").read_text()
    for path in ("package.xml", "fov_extrapolation_msgs/package.xml"):
        assert f"<version>{version}</version>" in (ROOT / path).read_text()
