from dataclasses import fields

import pytest
from support import ROOT

from fov_extrapolation_ros.errors import InputError
from fov_extrapolation_ros.messages.outputs import OUTPUTS
from fov_extrapolation_ros.settings import PlayerSettings, Settings, load_settings, read_parameter_file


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
        ("/**:\n\tros__parameters:", "not valid YAML"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(tmp_path / "mine.yaml")
