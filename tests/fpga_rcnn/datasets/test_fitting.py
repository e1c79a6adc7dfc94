import numpy as np
import pytest
from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.datasets.fitting import fit, fit_dataset
from fpga_rcnn.datasets.samples import Annotation, Labels
from fpga_rcnn.images.reading import read_image

BOX = (10, 20, 50, 40)


def labels(tmp_path, box, stated=None, orientation=1, name="a"):
    image, exif = Image.new("L", (80, 60)), Image.Exif()
    image.paste(255, BOX)
    exif[0x0112] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    return Labels(tmp_path / "a.xml", tmp_path / "a.png", [Annotation(name, box)], stated)


@pytest.mark.parametrize(
    ("box", "stated", "units", "cause"),
    [
        ((5, 10, 25, 20), (40, 30), "scaled", "40x30.*80x60"),
        ((20, 40, 100, 80), (160, 120), "scaled", "160x120.*80x60"),
        ((1 / 8, 1 / 3, 5 / 8, 2 / 3), (80, 60), "fractions", "from 0 to 1.*80x60"),
    ],
)
def test_doubt_is_refused_with_the_option_that_settles_it(tmp_path, box, stated, units, cause):
    doubtful = labels(tmp_path, box, stated)
    with pytest.raises(UserError, match=rf"a\.xml.*{cause}.*--boxes {units}"):
        fit(doubtful)
    assert fit(doubtful, units).objects[0].box == pytest.approx(BOX)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_labels_made_before_turning_land_on_their_object(tmp_path, orientation):
    unturned = labels(tmp_path, BOX, (80, 60), orientation)
    if orientation > 4:
        with pytest.raises(UserError, match=r"80x60.*60x80.*--boxes unturned"):
            fit(unturned)
    assert np.allclose(
        fit(unturned, "unturned").objects[0].box, read_image(unturned.image).getbbox()
    )


def test_a_box_is_cut_at_the_edge_unless_it_is_far_outside(tmp_path):
    assert fit(labels(tmp_path, (-3, 0, 85, 60))).objects[0].box == (0, 0, 80, 60)
    for box in ((10, 20, 500, 40), (-400, 20, 50, 40)):
        with pytest.raises(UserError, match=r"far outside.*80x60.*--boxes pixels"):
            fit(labels(tmp_path, box))
    assert fit(labels(tmp_path, (10, 20, 500, 40)), "pixels").objects[0].box == (10, 20, 80, 40)


def test_a_tile_may_keep_its_parents_size(tmp_path):
    assert fit(labels(tmp_path, BOX, (4000, 3000))).objects[0].box == BOX


def test_names_that_differ_in_case_are_one_class(tmp_path):
    dataset = fit_dataset([labels(tmp_path, BOX, name=name) for name in ("Cat", "cat", "cat")])
    assert dataset.classes == ["cat"] == [dataset.samples[0].objects[0].name]
