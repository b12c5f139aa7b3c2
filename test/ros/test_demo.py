import subprocess
import sys

import av
import pytest

pytest.importorskip("rclpy", reason="needs ROS 2: run scripts/test")

from support import ROOT, camera_records, frames_of, odometry_records, write_bag


def test_the_demo_films_every_frame_of_a_source_and_says_where(tmp_path):
    frames = frames_of(range(40, 46))
    bag = write_bag(tmp_path / "0005: 'my' drïve", [*camera_records(frames), *odometry_records(frames)])
    words = [sys.executable, ROOT / "scripts/run_demo.py", bag, "--crop", "0.5", "--video", tmp_path / "demo.mp4"]
    done = subprocess.run(words, capture_output=True, text=True, timeout=180)
    assert done.returncode == 0 and "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    assert done.stdout.strip().endswith(str(tmp_path / "demo.mp4"))
    with av.open(str(tmp_path / "demo.mp4")) as video:
        pictures = [frame.to_ndarray(format="bgr24") for frame in video.decode(video=0)]
    assert len(pictures) == 6 and pictures[-1].std() > 40
