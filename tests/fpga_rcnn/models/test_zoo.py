from argparse import Namespace
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.models.zoo import load_named, read_checkpoint

STATE = {"fc.weight": torch.ones(2, 3)}


@pytest.mark.parametrize(
    "saved",
    [
        STATE,
        {"epoch": 3, "state_dict": {"module.fc.weight": torch.ones(2, 3)}},
        {"model": STATE, "args": Namespace(data=Path("cells"), rate=0.1)},
    ],
)
def test_checkpoints_as_training_loops_save_them(saved, tmp_path):
    torch.save(saved, tmp_path / "last.pth")
    torch.testing.assert_close(read_checkpoint(tmp_path / "last.pth"), STATE)


def test_bad_checkpoints_are_named(tmp_path):
    path = tmp_path / "last.pth"
    torch.save(torch.nn.Linear(1, 1), path)
    with pytest.raises(UserError, match="as weights alone"):
        read_checkpoint(path)
    torch.save(STATE, path)
    with pytest.raises(UserError, match="not a checkpoint of mnasnet0_5: Missing key"):
        load_named("mnasnet0_5", path, None)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(UserError, match="truncated"):
        read_checkpoint(path)
    with pytest.raises(UserError, match="not the name of"):
        load_named("mobilenet_v9", None, None)


@pytest.mark.parametrize(
    ("name", "build"),
    [("mnasnet0_5", torchvision.models.get_model), ("mobilenetv2_035", timm.create_model)],
)
def test_a_fine_tuned_classifier_at_its_own_size(name, build, tmp_path):
    state = build(name, num_classes=3).state_dict()
    safetensors.torch.save_file(state, tmp_path / "tuned.safetensors")
    named = load_named(name, tmp_path / "tuned.safetensors", [48, 80])
    torch.testing.assert_close(named.model.state_dict(), state)
    assert named.prepare(Image.new("RGB", (100, 90))).shape == (3, 48, 80)


@pytest.mark.parametrize("name", ["timm/mobilenetv2_035", "mnasnet0_5"])
def test_pictures_are_prepared_as_the_models_library_does(name, tmp_path):
    if name.startswith("timm/"):
        model = timm.create_model(name.removeprefix("timm/"))
        theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    else:
        model = torchvision.models.get_model(name)
        theirs = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    torch.save(model.state_dict(), tmp_path / "last.pth")
    prepare = load_named(name, tmp_path / "last.pth", None).prepare
    for size in (333, 250), (100, 477):
        picture = Image.effect_noise(size, 60).convert("RGB")
        torch.testing.assert_close(prepare(picture), theirs(picture))
