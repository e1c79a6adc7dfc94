"""The teacher here is untrained, or sees only colours, so that nothing is downloaded."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

from fpga_rcnn.datasets.samples import Annotation, Sample
from fpga_rcnn.models.faster_rcnn import STRIDE, mobilenet_faster_rcnn
from fpga_rcnn.training import augment, teacher
from fpga_rcnn.training.examples import Example
from fpga_rcnn.training.geometry import Geometry
from fpga_rcnn.training.recipe import Recipe
from fpga_rcnn.training.trainer import Trainer


@pytest.fixture
def example(tmp_path):
    down, across = np.indices((120, 240))
    picture = np.stack([across, 2 * down, 0 * down], axis=-1).astype(np.uint8)
    Image.fromarray(picture).save(tmp_path / "a.png")
    sample = Sample(tmp_path / "a.png", [Annotation("a", (10, 20, 90, 80))], (240, 120))
    return Example.write(tmp_path / "kept", sample, ["a"], 1)


@pytest.fixture
def untrained_teacher(monkeypatch):
    create = teacher.timm.create_model

    def shallow(name, pretrained, **options):
        return create(name, **options, **({"depth": 1} if name == teacher.TEACHER else {}))

    monkeypatch.setattr(teacher.timm, "create_model", shallow)


@pytest.mark.parametrize("turns", [False, True])
def test_traits_follow_their_pixels(example, turns, monkeypatch):
    monkeypatch.setattr(augment, "TRAITS", 3)
    monkeypatch.setattr(augment, "_recolour", lambda image, *_: image)
    colours = np.array(example.crop((0, 0, 1, 1), (120, 60))) - np.array(augment.PADDING)
    np.save(teacher._file(example), colours.transpose(2, 0, 1))
    views = augment.Views([example], Geometry(turns=turns), 100, 1.0, seed=0, taught=True)
    for index in range(30):
        pixels, _, traits = views[index]
        centres = pixels[STRIDE // 2 :: STRIDE, STRIDE // 2 :: STRIDE].float()
        torch.testing.assert_close(traits + torch.tensor(augment.PADDING), centres, atol=5, rtol=0)


def test_traits_are_centred_and_scaled(example, untrained_teacher):
    teacher.write_traits([example])
    traits = np.load(teacher._file(example)).astype(float)
    assert traits.shape == (teacher.TRAITS, 12, 24)
    assert np.abs(traits.mean(axis=(1, 2))).max() < 0.01
    assert traits.var() == pytest.approx(1, abs=0.02)


def test_a_pupil_that_guesses_right_has_no_loss():
    pupil, traits = teacher.Pupil(), torch.randn(1, 4, 4, teacher.TRAITS)
    pupil.cells = pupil.boxes = torch.nn.Identity()
    rois = STRIDE * torch.tensor([[[1.0, 0, 2, 1], [0, 2, 4, 3.5]]])
    means = torch.stack([traits[0, 0, 1], (2 * traits[0, 2] + traits[0, 3]).mean(dim=0) / 3])
    objects, main = F.pad(rois, (0, 1)), traits.permute(0, 3, 1, 2)
    assert pupil(traits, objects, main, rois, means) < 1e-10
    assert pupil(traits, objects, main.mT, rois, means) > 0.5
    assert pupil(traits, objects, main, rois, means.flip(0)) > 0.1


def test_a_taught_run_trains_its_pupil(example, untrained_teacher, tmp_path):
    recipe, geometry = Recipe(2, 1, 0.01, 8, 0, teaching=3), Geometry(size=96, view=96)
    run = Trainer(mobilenet_faster_rcnn(1), [example], recipe, geometry)
    run.run(tmp_path / "checkpoint", {})
    assert run.pupil.cells[-1].weight.any() and run.pupil.boxes.weight.any()
