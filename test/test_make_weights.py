import runpy
import shutil

import pytest
from support import ROOT

from fov_extrapolation_ros.networks.weights import SHIPPED

NETWORKS = {
    "teacher": ["scene_large"],
    "labels": ["scene"],
    "depth": ["scene", "pose"],
    "aggregator": ["aggregator", "discriminators"],
}


@pytest.mark.parametrize("start", [None, SHIPPED], ids=["from nothing", "from weights"])
def test_the_stages_build_on_each_other_and_resume(tmp_path, monkeypatch, start):
    trained = []

    def train(network, options):
        """Appends the stage's name to each network that it trains, and fills the folder up as `train` does."""
        if len(trained) == 2:
            trained.append("killed")
            raise KeyboardInterrupt
        trained.append(options.output.name)
        for folder in filter(None, (SHIPPED, options.weights)):
            options.output.mkdir(parents=True, exist_ok=True)
            for path in folder.glob("*.safetensors"):
                shutil.copyfile(path, options.output / path.name)
        for name in NETWORKS.get(network, [network]):
            earlier = options.start and options.start / f"{name}.safetensors"
            before = earlier.read_bytes() if earlier and earlier.exists() else b""
            (options.output / f"{name}.safetensors").write_bytes(before + f" {options.output.name}".encode())

    monkeypatch.setattr("fov_extrapolation_ros.training.train.train", train)
    script = runpy.run_path(str(ROOT / "scripts/make_weights.py"))
    arguments = ["data"], tmp_path, script["BUDGETS"]["cpu"], start, "cpu"
    with pytest.raises(KeyboardInterrupt):
        script["make_weights"](*arguments)
    made = {path.stem: path.read_bytes() for path in script["make_weights"](*arguments).iterdir()}
    assert len(trained) == len(set(trained))
    assert set(made) == {
        "scene",
        "scene_large",
        "pose",
        "stereo",
        "aggregator",
        "discriminators",
    }
    if start:
        assert made["scene"] == (SHIPPED / "scene.safetensors").read_bytes() + b" scene"
    else:
        assert made["scene"] == b" scene-start motion scene" and max(map(len, made.values())) < 100
        assert made["scene_large"] == b" large"
