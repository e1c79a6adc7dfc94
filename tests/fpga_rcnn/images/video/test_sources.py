import threading

import av
import numpy as np
import pytest
from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.images.video import webcam
from fpga_rcnn.images.video.sources import open_source
from tests.labelled import write_video


def noise(count):
    rng = np.random.default_rng(0)
    return [Image.fromarray(rng.integers(0, 256, (48, 64, 3), np.uint8)) for _ in range(count)]


@pytest.mark.parametrize("mirror", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_frames_are_turned_as_a_player_turns_them(tmp_path, degrees, mirror):
    image = Image.new("RGB", (63, 35))
    image.paste("white", (0, 0, 20, 10))
    (shot,) = open_source(write_video(tmp_path / "a.mp4", [image], turn=(degrees, mirror))).shots
    upright = image.rotate(degrees, expand=True)
    upright = upright.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else upright
    assert np.array_equal(np.array(shot.image) > 128, np.array(upright) > 128)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.h264", "rtp:%d a.mov"])
def test_a_sound_file_gives_every_frame_at_its_time(tmp_path, name):
    times = [shot.time for shot in open_source(write_video(tmp_path / name, noise(20))).shots]
    assert times == pytest.approx(np.arange(20) / 10)


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"})],
)
def test_a_cut_file_gives_its_frames_and_then_says_so(tmp_path, name, options):
    path = write_video(tmp_path / name, noise(40), **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    shots = []
    with pytest.raises(UserError, match=f"{name} is damaged"):
        shots.extend(open_source(path).shots)
    assert 10 < len(shots) < 40


def test_a_folder_of_frames_is_in_the_order_of_its_numbers(tmp_path):
    for number in (10, 9, 100):
        Image.new("RGB", (number, 1)).save(tmp_path / f"frame{number}.png")
    assert [shot.image.width for shot in open_source(tmp_path).shots] == [9, 10, 100]


def test_a_webcam_opens_the_numbered_device_and_is_let_go(monkeypatch):
    real_open, asked = av.open, []

    def endless_pattern(name, **_):
        asked.append(name)
        return real_open("testsrc=size=64x48:rate=100,realtime", format="lavfi")

    monkeypatch.setattr(av, "open", endless_pattern)
    monkeypatch.setattr(webcam.sys, "platform", "linux")
    threads = threading.active_count()
    shots = open_source("webcam:2").shots
    assert next(shots).time < next(shots).time
    shots.close()
    assert (asked, threading.active_count()) == (["/dev/video2"], threads)


def test_a_slow_reader_gets_the_newest_frame_and_then_the_cameras_failure():
    read, filmed = threading.Event(), threading.Event()

    def camera():
        yield 0
        read.wait()
        yield from range(1, 100)
        filmed.set()
        raise OSError("unplugged")

    frames = webcam.latest(camera())
    assert next(frames) == 0
    read.set()
    filmed.wait()
    assert next(frames) == 99
    with pytest.raises(OSError, match="unplugged"):
        next(frames)
