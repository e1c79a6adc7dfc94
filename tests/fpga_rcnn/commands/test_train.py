import pytest
import torch

import fpga_rcnn
from fpga_rcnn.cli import main
from fpga_rcnn.datasets.samples import Annotation, Sample
from fpga_rcnn.models import SHIPPED_DETECTOR
from fpga_rcnn.models.faster_rcnn import mobilenet_faster_rcnn
from fpga_rcnn.training import trainer
from fpga_rcnn.training.augment import Example
from fpga_rcnn.training.losses import detection_loss
from fpga_rcnn.training.recipe import Recipe
from tests.labelled import write_picture, write_voc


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
    assert train("--epochs", "3") == 130
    assert not (tmp_path / "detector.safetensors").exists()
    assert train("--epochs", "4") == 1
    assert "a run with other epochs" in capsys.readouterr().err
    assert train("--epochs", "3") == 0
    assert len(calls) == 4
    assert fpga_rcnn.load("detector.safetensors").classes == ["方块"]
    assert not (tmp_path / "detector.safetensors.checkpoint").exists()


def test_a_blend_lies_between_the_start_and_the_trained_model(tmp_path):
    def weights(blend):
        torch.manual_seed(0)
        model = mobilenet_faster_rcnn(1)
        start = model.rpn.head.cls_logits.weight.detach().clone()
        run = trainer.Trainer(model, [example], Recipe(2, 1, 0.01, 8, 0, blend))
        run.run(tmp_path / f"{blend}", {})
        return start, run.averaged.rpn.head.cls_logits.weight

    write_picture(tmp_path / "a.png")
    example = Example.read(Sample(tmp_path / "a.png", [Annotation("a", (10, 20, 50, 40))]), ["a"])
    start, trained = weights(0)
    assert (trained - start).abs().max() > 1e-3
    torch.testing.assert_close(weights(0.25)[1], 0.25 * start + 0.75 * trained)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", str(SHIPPED_DETECTOR)], "it is an input"),
        (["--float-out", "detector.safetensors"], "another output"),
        (["--out", "data"], "cannot write data"),
        (["--epochs", "0"], "--epochs must be"),
        (["--blend", "0.5"], "that has all of the data set's classes"),
        (["--split", "val"], "no split 'val'"),
    ],
)
def test_bad_arguments_are_refused_before_any_work(train, capsys, arguments, cause):
    assert train(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
