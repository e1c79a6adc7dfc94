import json

import pytest
import torch

import fpga_rcnn
from fpga_rcnn.cli import main
from fpga_rcnn.datasets.samples import Annotation, Sample
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.models.faster_rcnn import mobilenet_faster_rcnn
from fpga_rcnn.training import trainer
from fpga_rcnn.training.examples import Example
from fpga_rcnn.training.geometry import Geometry
from fpga_rcnn.training.losses import detection_loss
from fpga_rcnn.training.recipe import Recipe
from tests.labelled import write, write_picture, write_voc


@pytest.fixture
def train(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_voc(tmp_path / "data", "a")
    return lambda *arguments: main(["train", "data", "--batch-size", "1", *arguments])


def test_an_interrupted_run_goes_on_and_ends_in_a_model(train, tmp_path, monkeypatch, capsys):
    calls = []

    def interrupted_once(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return detection_loss(*arguments)

    monkeypatch.setattr(trainer, "detection_loss", interrupted_once)
    for stem in "bcd":
        write_voc(tmp_path / "data", stem)
    settings = ["--size", "96", "--tile", "48", "--epochs"]
    assert train(*settings, "1") == 130
    assert "so 1 more are held out" in capsys.readouterr().out
    assert not (tmp_path / "detector.safetensors").exists()
    assert train(*settings, "2") == 1
    assert "a run with other epochs" in capsys.readouterr().err
    labels = {path: path.read_text("utf-8") for path in tmp_path.glob("data/Annotations/*")}
    for path, text in labels.items():
        write(path, text.replace("50", "51"))
    assert train(*settings, "1") == 1
    assert "a run with other labels" in capsys.readouterr().err
    for path, text in labels.items():
        write(path, text)

    assert train(*settings, "1") == 0
    assert len(calls) == 1 + 3 * 2
    assert "INT8 on split held-out" in capsys.readouterr().out
    detector = fpga_rcnn.load("detector.safetensors")
    assert (detector.classes, detector.long_side, detector.tile) == (["方块"], 96, 48)
    assert {x.name for x in tmp_path.iterdir()} == {
        "data",
        "detector.safetensors",
        "detector-plots",
    }
    assert {"training.png", "precision-recall.png"} <= {x.name for x in tmp_path.glob("*-plots/*")}
    for arguments, pictures in (([], 1), (["--split", "all"], 4)):
        assert main(["eval", "data", "--model", "detector.safetensors", "--json", *arguments]) == 0
        out, err = capsys.readouterr()
        assert json.loads(out)["pictures"] == pictures
        assert ("trained on 3 of these" in err) == bool(arguments)


def test_a_blend_lies_between_the_start_and_the_trained_model(tmp_path):
    def watched(model):
        layers = model.rpn.head.cls_logits, model.backbone.stages[7][0].conv_pw
        return [layer.weight.detach().clone() for layer in layers]

    def weights(**blend):
        torch.manual_seed(0)
        start = watched(model := mobilenet_faster_rcnn(1))
        run = trainer.Trainer(model, [example], Recipe(2, 1, 0.01, 7, 0, **blend), Geometry())
        run.run(tmp_path / "".join([*blend, "run"]), {})
        return start, watched(run.averaged)

    write_picture(tmp_path / "a.png")
    sample = Sample(tmp_path / "a.png", [Annotation("a", (10, 20, 50, 40))], (80, 60))
    example = Example.write(tmp_path / "kept", sample, ["a"], 4)
    start, trained = weights()
    assert all((a - b).abs().max() > 1e-3 for a, b in zip(start, trained, strict=True))
    mixed = [0.25 * a + 0.75 * b for a, b in zip(start, trained, strict=True)]
    torch.testing.assert_close(weights(blend=0.25)[1], mixed)
    torch.testing.assert_close(weights(backbone_blend=0.25)[1], [trained[0], mixed[1]])


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", str(SHIPPED_DETECTOR)], "it is an input"),
        (["--float-out", "detector.safetensors"], "another output"),
        (["--out", "data"], "cannot write data"),
        (["--out", "data/Annotations/a.xml"], "give --force"),
        (["--float-out", "data/Annotations/a.xml"], "give --force"),
        (["--size", "5000"], "--size must be"),
        (["--tile", "-1"], "--tile must be"),
        (["--size", "1024", "--board", "ulx3s-25f"], "cannot run --size 1024"),
        (["--teaching", "3", "--size", "96", "--tile", "48"], "--teaching needs"),
        (["--epochs", "0"], "--epochs must be"),
        (["--blend", "0.5"], "that has all of the data set's classes"),
        (["--split", "val"], "no split 'val'"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(train, capsys, arguments, cause):
    assert train(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
