import json
import signal

import av
import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO

from fpga_rcnn.cli import main
from fpga_rcnn.commands import detect_video
from fpga_rcnn.datasets.layouts import read_split
from fpga_rcnn.images.reading import read_image, sample_photo
from fpga_rcnn.models import SHIPPED_DETECTOR
from tests.labelled import write_video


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
    [
        (["."], "no pictures"),
        (["--tile", "3"], "at least 32"),
        (["--track"], "need a video"),
        (["gone.mp4"], "cannot read gone.mp4"),
        (["webcam:x"], "names no webcam"),
        (["gone.mp4", "--out", "gone.mp4"], "it is the input"),
        (["--threshold", "50"], "0 to 1"),
        (["--model", "cut"], "truncated"),
    ],
)
def test_bad_arguments_get_one_line(tmp_path, capsys, arguments, cause):
    (tmp_path / "cut").write_bytes(SHIPPED_DETECTOR.read_bytes()[:1_000_000])
    assert detect(*arguments) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_a_person_larger_than_a_tile_is_found_once(capsys):
    assert detect("--json") == detect("--json", "--tile", "320") == 0
    whole, tiled = map(json.loads, capsys.readouterr().out.splitlines())
    assert tiled["labels"].count("person") == 1
    assert tiled["boxes"][tiled["labels"].index("person")] == pytest.approx(
        whole["boxes"][0], abs=40
    )


@pytest.mark.parametrize("kind", ["coco", "yolo", "voc"])
def test_labels_are_read_back_and_never_replaced(tmp_path, capsys, kind):
    read_image(sample_photo()).resize((300, 200)).save("a & b.jpg")
    Image.new("RGB", (90, 9)).save("a & b.png")
    assert detect("a & b.jpg", "a & b.png", "--format", kind, "--json") == 0
    found = json.loads(capsys.readouterr().out.splitlines()[0])
    samples = read_split(tmp_path / "detections", None, ["train"])[1].samples
    empty, sample = sorted(samples, key=lambda sample: sample.size)
    assert [item.name for item in sample.objects] == found["labels"] != []
    assert np.allclose([item.box for item in sample.objects], found["boxes"], atol=0.51)
    assert (empty.size, empty.objects) == ((90, 9), [])
    if kind == "coco":
        assert len(COCO("detections/annotations.json").imgToAnns[1]) == len(found["labels"])
    assert detect("a & b.jpg", "--format", kind) == 1
    assert "may hold your corrections" in capsys.readouterr().err


@pytest.fixture
def clip(tmp_path):
    photo = read_image(sample_photo()).resize((300, 300))
    frames = [photo.crop((x, 0, 281 + x, 299)) for x in (0, 4, 8, 12)]
    return str(write_video(tmp_path / "a clip.mp4", frames, [0, 40, 200, 230]))


def frames_of(path):
    with av.open(path) as video:
        return list(video.decode(video=0))


def test_a_video_gives_tracks_as_json_as_mot_text_and_drawn(tmp_path, clip, capsys):
    assert detect(clip, "--track", "--json", "--out", "drawn.mp4") == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(x["frame"], x["ids"]) for x in lines] == [(1, []), (2, [1]), (3, [1]), (4, [1])]
    drawn = frames_of("drawn.mp4")
    assert [x.time for x in drawn] == [x["time"] for x in lines] == [0, 0.04, 0.2, 0.23]
    assert (drawn[0].width, drawn[0].height) == (282, 300)
    assert detect(clip, "--out", "drawn.mp4") == 1
    assert "--force" in capsys.readouterr().err

    assert detect(clip, "--track", "--format", "mot") == 0
    assert "4 frames; tracks: 1 person" in capsys.readouterr().out
    x1, y1, x2, y2 = lines[-1]["boxes"][0]
    expected = [4, 1, x1 + 1, y1 + 1, x2 - x1, y2 - y1, lines[-1]["scores"][0], -1, -1, -1]
    assert np.allclose(np.loadtxt("detections/a clip.txt", delimiter=",")[-1], expected, atol=0.02)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_video_plays(clip, monkeypatch, capsys, stop):
    def interrupted(*_, frame, **fields):
        if frame == 2:
            signal.raise_signal(stop)

    monkeypatch.setattr(detect_video, "print_json", interrupted)
    assert detect(clip, "--json", "--out", "kept") == 130
    assert len(frames_of("kept/a clip.mp4")) == 2
    assert "wrote kept" in capsys.readouterr().err
