import json

import pytest
from PIL import Image

from fpga_rcnn.cli import main
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.models import SHIPPED_DETECTOR


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def detect(*arguments):
    return main(["detect", "--device", "golden", *arguments])


def test_the_sample_photo_shows_a_person(tmp_path, capsys):
    assert detect() == 0
    assert "1 person" in capsys.readouterr().out
    assert read_image(tmp_path / "detections/astronaut.png") != read_image(sample_photo())
    assert SHIPPED_DETECTOR.stat().st_size < 8_000_000


def test_the_rtl_gives_goldens_boxes_and_says_so(capsys):
    read_image(sample_photo()).crop((0, 120, 512, 170)).save("strip.png")
    arguments = ["strip.png", "--json", "--threshold", "0.001"]
    assert detect(*arguments) == 0
    golden = json.loads(capsys.readouterr().out)
    assert main(["detect", *arguments]) == 0
    out, err = capsys.readouterr()
    cycles = json.loads(out)["cycles"]
    assert golden["boxes"] and json.loads(out) == golden | {"cycles": cycles}
    assert f"simulated RTL equals golden bit for bit: {cycles:,} cycles" in err


def test_a_bad_file_is_named_and_the_rest_are_done_without_replacing_anything(tmp_path, capsys):
    folder = tmp_path / "我的 照片"
    folder.mkdir()
    Image.new("L", (1, 1)).save(folder / "a.png")
    Image.new("RGB", (4000, 3)).save(folder / "a.WEBP")
    (folder / "a.jpg").write_text("not a picture")
    original = (folder / "a.png").read_bytes()
    assert detect(str(folder), "--json", "--out", str(folder)) == 1
    out, err = capsys.readouterr()
    lines = [json.loads(line) for line in out.splitlines()]
    assert [line["image"] for line in lines] == [str(folder / n) for n in ("a.WEBP", "a.png")]
    assert list(lines[0]) == ["image", "boxes", "labels", "scores", "cycles"]
    assert f"error: cannot read {folder / 'a.jpg'}" in err
    assert (folder / "a.png").read_bytes() == original
    assert [read_image(folder / n).size for n in ("a-2.png", "a-3.png")] == [(4000, 3), (1, 1)]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["."], "no pictures"), (["--threshold", "50"], "0 to 1"), (["--model", "cut"], "truncated")],
)
def test_bad_arguments_get_one_line(tmp_path, capsys, arguments, cause):
    (tmp_path / "cut").write_bytes(SHIPPED_DETECTOR.read_bytes()[:1_000_000])
    assert detect(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
