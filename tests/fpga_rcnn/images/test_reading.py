import numpy as np
import pytest
from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.images.reading import PICTURE_SUFFIXES, read_image, sample_photo, visible_files


def palette():
    image = Image.new("P", (4, 4), 1)
    image.putpalette([0, 0, 0, 10, 20, 30])
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "colour"),
    [
        ("grey.png", Image.new("L", (4, 4), 77), {}, (77, 77, 77)),
        ("bits.png", Image.new("1", (4, 4), 1), {}, (255, 255, 255)),
        ("palette.png", palette(), {}, (10, 20, 30)),
        ("clear.png", palette(), {"transparency": 1}, (255, 255, 255)),
        ("alpha.png", Image.new("RGBA", (4, 4), (0, 0, 255, 51)), {}, (204, 204, 255)),
        ("print.tif", Image.new("CMYK", (4, 4), (0, 255, 255, 0)), {}, (255, 0, 0)),
        ("deep.png", Image.new("I;16", (4, 4), 40000), {}, (156, 156, 156)),
        ("deep.tif", Image.fromarray(np.full((4, 4), 40000, ">u2")), {}, (156, 156, 156)),
        ("float.tif", Image.new("F", (4, 4), 0.4), {}, (102, 102, 102)),
        ("照片 1.WEBP", Image.new("RGB", (4, 4), (1, 2, 3)), {"lossless": True}, (1, 2, 3)),
    ],
)
def test_every_mode_gives_the_colour_that_a_viewer_shows(tmp_path, name, image, options, colour):
    image.save(tmp_path / name, **options)
    assert read_image(tmp_path / name).getpixel((1, 1)) == colour


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 40)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (40, 100)


@pytest.mark.parametrize("length", [None, 0, 20, 5000])
def test_a_missing_or_truncated_file_is_named(tmp_path, length):
    if length is not None:
        (tmp_path / "cut.png").write_bytes(sample_photo().read_bytes()[:length])
    with pytest.raises(UserError, match=r"cannot read .*cut\.png"):
        read_image(tmp_path / "cut.png")


def test_a_folder_gives_its_pictures_by_name(tmp_path):
    for name in ("b.JPG", "a.png", "._a.png", "notes.txt"):
        (tmp_path / name).touch()
    assert [path.name for path in visible_files(tmp_path, PICTURE_SUFFIXES)] == ["a.png", "b.JPG"]
