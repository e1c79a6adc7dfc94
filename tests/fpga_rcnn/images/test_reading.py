import av
import numpy as np
import pytest
from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.images.reading import as_rgb, list_pictures, read_image, read_size, sample_photo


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
    with Image.open(tmp_path / name) as opened:
        assert as_rgb(as_rgb(opened)).getpixel((1, 1)) == colour


RAMP = np.arange(256).reshape(16, 16)


@pytest.mark.parametrize(
    "stored",
    [
        *((RAMP << shift).astype(np.uint16) for shift in (0, 2, 4, 6, 8)),
        np.where(RAMP == 255, 65535, RAMP << 4).astype(np.uint16),
        (RAMP * 70000).astype(np.int32),
        *((RAMP * gain).astype(np.float32) for gain in (1 / 255, 0.1, 1, 39)),
        (RAMP / 127.5 - 1).astype(np.float32),
        *(np.where(RAMP, RAMP / 255, gap).astype(np.float32) for gap in (np.nan, -9999, -3e38)),
    ],
)
def test_deep_grey_gives_the_8_bit_picture(tmp_path, stored):
    Image.fromarray(stored).save(tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif").getchannel(0), RAMP)


def test_a_dark_picture_widened_to_16_bits_stays_dark(tmp_path):
    Image.fromarray((RAMP // 8 * 257).astype(np.uint16)).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png").getchannel(0), RAMP // 8)


@pytest.mark.parametrize("shift", [2, 4, 8])
@pytest.mark.parametrize(
    ("codec", "layout", "options"),
    [
        ("png", "rgb48be", {}),
        ("tiff", "rgb48le", {"compression_algo": "raw"}),
        ("tiff", "rgb48le", {"compression_algo": "lzw"}),
    ],
)
def test_deep_colour_gives_the_8_bit_picture(tmp_path, codec, layout, options, shift):
    colours = np.dstack([RAMP, RAMP.T, RAMP // 2])
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.options = 16, 16, layout, options
    frame = av.VideoFrame.from_ndarray((colours << shift).astype(np.uint16), layout)
    (tmp_path / "a").write_bytes(b"".join(map(bytes, encoder.encode(frame) + encoder.encode())))
    with Image.open(tmp_path / "a") as opened:
        for picture in (as_rgb(opened), as_rgb(opened), read_image(tmp_path / "a")):
            assert np.array_equal(picture, colours)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_exif_orientation_is_applied_once(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (100, 40)).save(tmp_path / name, exif=exif)
    assert as_rgb(read_image(tmp_path / name)).size == (40, 100)
    assert read_size(tmp_path / name) == ((40, 100), 6)


@pytest.mark.parametrize("length", [None, 0, 20, 5000])
def test_a_missing_or_truncated_file_is_named(tmp_path, length):
    if length is not None:
        (tmp_path / "cut.png").write_bytes(sample_photo().read_bytes()[:length])
    with pytest.raises(UserError, match=r"cannot read .*cut\.png"):
        read_image(tmp_path / "cut.png")


def test_a_folder_gives_its_pictures_by_name(tmp_path):
    for name in ("b.JPG", "a.png", "._a.png", "notes.txt", "c/d.png", ".cache/e.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "c/loop").symlink_to(tmp_path)
    assert [path.name for path in list_pictures([tmp_path])] == ["a.png", "b.JPG"]
    assert [path.stem for path in list_pictures([tmp_path], subfolders=True)] == ["a", "b", "d"]
