import numpy as np
import torch

from fpga_rcnn.datasets.samples import Annotation, Sample
from fpga_rcnn.training.augment import Example, Views, collate, rarity
from tests.labelled import write_picture


def views(tmp_path, strength):
    write_picture(tmp_path / "a.png")
    objects = [Annotation("b", (10, 20, 50, 40)), Annotation("a", (0, 0, 9, 9), crowd=True)]
    example = Example.read(Sample(tmp_path / "a.png", objects), ["a", "b"])
    return Views([example], 100, strength, seed=0)


def test_boxes_follow_their_pixels(tmp_path):
    source, counts = views(tmp_path, 0.2), set()
    for index in range(40):
        pixels, objects = source[index]
        counts.add(len(objects))
        white = pixels[..., 1] > 150
        for x1, y1, x2, y2, label in objects.round().int().tolist():
            assert label == 2
            assert white[y1:y2, x1:x2].float().mean() > 0.88
        if len(objects) == 1:
            assert white[y1:y2, x1:x2].sum() > 0.95 * white.sum()
    assert max(counts) > 1, "no mosaic was tried"


def test_a_view_depends_only_on_its_index(tmp_path):
    source = views(tmp_path, 1.0)
    pixels, objects = collate([source[index] for index in (5, 6, 5)])
    assert torch.equal(pixels[0], pixels[2]) and not torch.equal(pixels[0], pixels[1])
    assert not objects[:, -1].any()


def test_each_class_is_as_likely_a_companion_as_any_other():
    def showing(*labels):
        return Example(b"", np.array([[0, 0, 1, 1, label] for label in labels]).reshape(-1, 5))

    weights = rarity([showing(1), showing(1, 1), showing(1), showing(1, 2), showing(3), showing()])
    assert weights.tolist() == [1 / 4, 1 / 4, 1 / 4, 1, 1, 1 / 6]
