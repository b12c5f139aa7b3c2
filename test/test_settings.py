import re
from dataclasses import fields

import pytest
from support import ROOT

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.messages.outputs import OUTPUTS
from fov_extrapolation_ros.parameter_file import load_settings, read_node_parameters, read_parameter_file
from fov_extrapolation_ros.settings import PlayerSettings, Settings


def test_the_shipped_file_holds_every_default():
    shipped = read_parameter_file(ROOT / "config/pipeline.yaml")
    assert Settings(**shipped) == Settings()
    assert set(shipped) == {each.name for each in fields(Settings)} - {"world_frame"}  # launch names that


def test_the_docs_describe_every_setting_and_topic():
    page = (ROOT / "docs/interface.md").read_text()
    for each in fields(PlayerSettings):
        row = next(line for line in page.splitlines() if line.startswith(f"| `{each.name}` |") and line.count("|") == 5)
        assert each.metadata["description"] in row
    assert all(f"`{topic}`" in page for topic in OUTPUTS if not topic.endswith(("_color", "camera_info")))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    text = "/**:\r\n  ros__parameters:\r\n    fov_scale: 3 # größer\r\n"
    text += "fov:\r\n  stereo_view:\r\n    ros__parameters: {baseline: 0.1}\r\n"
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    assert load_settings(tmp_path / "mine.yaml", crop=0.5, hfov=None) == Settings(fov_scale=3, baseline=0.1, crop=0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("/**: {ros__parameters: {fov_scael: 2}}", "no setting `fov_scael`: did you mean `fov_scale`"),
        ("/**: {ros__parameters: {crop: 1.5}}", "`crop` is 1.5: give a value from 0.1 to 1.0"),
        ("/**: {ros__parameters: {crop: .nan}}", "`crop` is nan"),
        ("/**: {ros__parameters: {crop: '0,5'}}", "`crop` is '0,5': give a number"),
        ("/**: {ros__parameters: {max_height: true}}", "give a whole number"),
        ("/**: {ros__parameters: {backend: fast}}", "choose from auto, eager"),
        ("crop: 0.5", "put the settings under"),
        ("aggregator: {ros__parameters: {crop: 1}}\ndepth_pose: {ros__parameters: {crop: 0.5}}", "two values"),
        ("/**: {ros__parameters: {hfov: 1.047}}", r"looks like radians: give degrees \(60.0\)"),
        ("/**: {ros__parameters: {fov_scale: 3}, crop: 0.5}", r"`crop` under `/\*\*`, where ROS ignores it"),
        ("/**:\n  ros__parameters:\n  crop: 0.5", "`crop` under"),
        ("/**: {ros_parameters: {crop: 0.5}}", "`crop` under `ros_parameters`"),
        ("/**: {ros__parameters: {}}\n/fov/agregator: {ros__parameters: {device: cpu}}", "did you mean `aggregator`"),
        ("/**: {ros__parameters: {}}\nfov_node: {ros__parameters: {crop: 0.5}}", "`fov_node`, but there is no such"),
        ("/**: {ros__parameters: {crop: 0.5}}\n/**: {ros__parameters: {hfov: 60}}", "twice, on lines 1 and 2"),
        ("/**: {ros__parameters: {crop: 0.5, crop: 0.6}}", "`crop` twice"),
        ("/**: {ros__parameters: {crop: 0.5}}\n---\n/**: {ros__parameters: {}}", "2 YAML documents"),
        ("/**:\n\tros__parameters:", "not valid YAML"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(tmp_path / "mine.yaml")


def test_numbers_are_read_as_ros_reads_them_and_other_packages_are_passed_over(tmp_path):
    (tmp_path / "robot.yaml").write_text(
        "/**: {ros__parameters: {cell_size: 5e-2, map_size: 1E1, networks: no, use_sim_time: true}}\n"
        "planner_server: {ros__parameters: {expected_planner_frequency: 20.0}}\n"
        "joy: {ros__parameters: {device: /dev/input/js0}}\n"
    )
    assert load_settings(tmp_path / "robot.yaml") == Settings(cell_size=0.05, map_size=10, networks=False)


def test_under_launch_each_node_gets_its_own_section_in_its_own_namespace(tmp_path):
    (tmp_path / "robot.yaml").write_text(
        "/**: {ros__parameters: {crop: 0.5, device: cpu}}\n"
        "/front/**: {ros__parameters: {crop: 0.6}}\n"
        "/rear/**: {ros__parameters: {crop: 0.7}}\n"
        "aggregator: {ros__parameters: {device: cuda}}\n"
        "front: {player: {ros__parameters: {rate: 2.0}}}\n"
    )
    nodes = read_node_parameters(tmp_path / "robot.yaml", "/front")
    assert nodes["planner"] == {"crop": 0.6, "device": "cpu"}
    assert nodes["aggregator"] == {"crop": 0.6, "device": "cuda"}
    assert nodes["player"] == {"crop": 0.6, "device": "cpu", "rate": 2.0}


@pytest.mark.parametrize(
    "comment",
    [
        "Metres above the ground, for the ground-plane guess.",
        "Metres above the ground. Without odometry, any value but the default sets the scale.",
    ],
)
@pytest.mark.parametrize(("written", "meant"), [("1.65", 0.0), ("1.655", 1.655), ("0.3", 0.3)])
def test_a_copy_of_a_released_file_keeps_the_height_that_it_meant(tmp_path, comment, written, meant):
    text = (ROOT / "test/data/pipeline-0.1.0.yaml").read_text().replace("1.65", written)
    (path := tmp_path / "mine.yaml").write_text(re.sub(r"Metres above the ground, .* guess\.", comment, text))
    assert (
        load_settings(path).camera_height == read_node_parameters(path, "/fov")["depth_pose"]["camera_height"] == meant
    )


def test_a_cars_height_counts_when_it_is_typed(tmp_path):
    text = (ROOT / "config/pipeline.yaml").read_text().replace("camera_height: 0.0", "camera_height: 1.65")
    (tmp_path / "mine.yaml").write_text(text)
    assert load_settings(tmp_path / "mine.yaml").camera_height == 1.65 and not Settings().camera_height
