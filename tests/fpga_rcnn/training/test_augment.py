import numpy as np
import pytest
import torch
from PIL import Image

from fpga_rcnn.datasets.samples import Annotation, Sample
from fpga_rcnn.training.augment import Views, collate, rarity
from fpga_rcnn.training.examples import Example
from fpga_rcnn.training.geometry import Geometry

WHOLE, TILED = Geometry(), Geometry(size=640, tile=800, turns=True)


def views(tmp_path, strength, geometry=WHOLE):
    size, box = (
        ((2000, 900), (700, 500, 860, 590)) if geometry.tile else ((80, 60), (10, 20, 50, 40))
    )
    image = Image.new("RGB", size)
    image.paste("white", box)
    image.save(tmp_path / "a.png")
    objects = [Annotation("b", box), Annotation("a", (0, 0, 9, 9), crowd=True)]
    sample = Sample(tmp_path / "a.png", objects, size)
    example = Example.write(tmp_path / "kept", sample, ["a", "b"], geometry.scale(size))
    return Views([example], geometry, 100, strength, seed=0)


@pytest.mark.parametrize("geometry", [WHOLE, TILED])
def test_boxes_follow_their_pixels(tmp_path, geometry):
    source, counts, shapes = views(tmp_path, 0.2, geometry), [], set()
    for index in range(40):
        pixels, objects, _ = source[index]
        counts.append(len(objects))
        white = pixels[..., 1] > 150
        for x1, y1, x2, y2, label in objects.round().int().tolist():
            assert label == 2
            assert white[y1:y2, x1:x2].float().mean() > 0.88
        if len(objects) == 1:
            assert white[y1:y2, x1:x2].sum() > 0.95 * white.sum()
            shapes.add("wide" if x2 - x1 > y2 - y1 else "tall")
    assert max(counts) > 1, "no mosaic was tried"
    assert counts.count(0) < 15, "crops must mostly fall on objects"
    assert shapes == ({"wide", "tall"} if geometry.turns else {"wide"})


def test_a_shrunken_view_is_antialiased(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (1500, 1500), np.uint8)
    Image.fromarray(noise).save(tmp_path / "a.bmp")
    example = Example.write(tmp_path / "kept", Sample(tmp_path / "a.bmp", [], (1500, 1500)), [], 1)
    assert np.std(example.crop((0, 0, 1, 1), (300, 300))) < noise.std() / 5
    assert (
        np.abs(
            np.array(example.crop((0.1, 0.5, 0.3, 0.7), (300, 300)))[..., 0]
            - noise[750:1050, 150:450].astype(int)
        ).mean()
        < 3
    )


def test_a_view_depends_only_on_its_index(tmp_path):
    source = views(tmp_path, 1.0)
    pixels, objects, _ = collate([source[index] for index in (5, 6, 5)])
    assert torch.equal(pixels[0], pixels[2]) and not torch.equal(pixels[0], pixels[1])
    assert not objects[:, -1].any()


def test_each_class_is_as_likely_a_companion_as_any_other():
    def showing(*labels):
        return Example(None, (1, 1), [], np.reshape([[0, 0, 1, 1, x] for x in labels], (-1, 5)))

    weights = rarity([showing(1), showing(1, 1), showing(1), showing(1, 2), showing(3), showing()])
    assert weights.tolist() == [1 / 4, 1 / 4, 1 / 4, 1, 1, 1 / 6]
