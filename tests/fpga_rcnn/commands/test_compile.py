import re

import pytest
import timm
import torch
from torchvision.transforms.v2.functional import to_pil_image

import fpga_rcnn
from fpga_rcnn.cli import main
from tests.models import with_statistics

NAME = "mobilenetv2_035"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("compile")
    (folder / "my pictures" / "猫").mkdir(parents=True)
    for index in range(4):
        to_pil_image(torch.rand(3, 40, 50)).save(folder / "my pictures" / "猫" / f"{index}.PNG")
    model = with_statistics(timm.create_model(NAME, num_classes=10))
    torch.save(model.state_dict(), folder / "tuned.pt")
    return folder


def compile_in(folder, *options):
    inputs = ["--checkpoint", folder / "tuned.pt", "--calibration", folder / "my pictures"]
    return main(["compile", NAME, *map(str, [*inputs, "--size", 32, *options])])


def test_the_table_names_layers_and_foretells_the_rtls_cycles(folder, capsys):
    assert compile_in(folder, "--out", folder / "int8") == 0
    table = capsys.readouterr().out
    assert re.search(r"^blocks\.1\.0\.conv_dw +depthwise +[\d,]+ +[\d.]+% +[\d.]+%$", table, re.M)
    estimate = int(re.search(r"^total +([\d,]+)$", table, re.M)[1].replace(",", ""))
    result = fpga_rcnn.load(folder / "int8").run(torch.randn(3, 32, 32))
    assert result.output.shape == (10,)
    assert estimate == pytest.approx(result.cycles, rel=0.1)


def test_bad_arguments_are_named_and_nothing_is_overwritten(folder, tmp_path, capsys):
    before = (folder / "tuned.pt").read_bytes()
    for options, message in (
        (("--out", folder / "tuned.pt"), "is one of the inputs"),
        (("--calibration", tmp_path), "no pictures in"),
        (("--size", 0), "--size takes"),
        (("--checkpoint", tmp_path / "absent.pt"), "absent.pt"),
    ):
        assert compile_in(folder, "--out", tmp_path / "int8", *options) == 1
        assert message in capsys.readouterr().err
    assert (folder / "tuned.pt").read_bytes() == before
    assert not any(tmp_path.iterdir())
