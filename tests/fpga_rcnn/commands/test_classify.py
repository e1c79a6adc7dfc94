import json

import pytest
import torch
from PIL import Image
from torch import nn

from fpga_rcnn.cli import main
from fpga_rcnn.models import SHIPPED_DETECTOR
from tests.compiler.readers.test_onnx import export

COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}


@pytest.fixture(scope="module", params=[nn.Identity(), nn.Softmax(1)], ids=["logits", "softmax"])
def folder(tmp_path_factory, request):
    """A model that takes BGR and names the strongest colour."""
    folder = tmp_path_factory.mktemp("classify")
    model = nn.Sequential(
        nn.Conv2d(3, 3, 1, bias=False), nn.AdaptiveAvgPool2d(1), nn.Flatten(), request.param
    )
    model[0].weight.data = torch.eye(3).flip(0)[..., None, None]
    export(model, folder / "colours.onnx")
    (folder / "names.txt").write_text("\ufeffred\r\ngreen\r\nblue\r\n")
    (folder / "photos").mkdir()
    for name, colour in COLOURS.items():
        Image.new("RGB", (40, 25), colour).save(folder / "photos" / f"{name}.png")
    assert (
        compile_in(folder, "--mean", 30, "--std", 85, "--bgr", "--classes", folder / "names.txt")
        == 0
    )
    return folder


def compile_in(folder, *options):
    words = [folder / "colours.onnx", "--calibration", folder / "photos", "--out", folder / "m"]
    return main(["compile", *map(str, [*words, *options])])


def test_the_file_holds_its_preparation_and_names(folder, capsys):
    capsys.readouterr()
    assert main(["classify", str(folder / "photos"), "--model", str(folder / "m"), "--json"]) == 0
    lines = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [(x["labels"][0], x["indices"][0]) for x in lines] == [
        ("blue", 2),
        ("green", 1),
        ("red", 0),
    ]
    assert lines[0]["image"].endswith("blue.png") and lines[0]["cycles"] > 0
    assert lines[0]["scores"] == pytest.approx(
        torch.tensor([2.0, 0, 0]).softmax(0).tolist(), abs=0.01
    )


def test_a_bad_picture_is_named_and_the_rest_are_done(folder, capsys):
    words = [folder / "names.txt", folder / "photos/red.png", "--model", folder / "m"]
    assert main(["classify", *map(str, words), "--device", "golden", "--top", "1"]) == 1
    out, err = capsys.readouterr()
    assert "names.txt" in err and out.endswith("%  red\n")
    assert main(["classify", str(folder), "--model", str(SHIPPED_DETECTOR)]) == 1
    assert "holds a detector" in capsys.readouterr().err


def test_compile_guesses_nothing_and_replaces_nothing(folder, capsys):
    before = (folder / "m").read_bytes()
    (folder / "two.txt").write_text("a\nb")
    for options, message in (
        (["--std", 255], "give --force"),
        (["--force"], "give --std"),
        (["--force", "--std", 1, 2], "--std takes one value"),
        (["--force", "--std", 0], "above 0"),
        (["--force", "--std", 255, "--classes", folder / "two.txt"], "3 values, but 2 names"),
        (["--force", "--std", 255, "--keep", "red"], "--keep does not apply"),
    ):
        assert compile_in(folder, *options) == 1
        assert message in capsys.readouterr().err.splitlines()[-1]
    assert (folder / "m").read_bytes() == before
