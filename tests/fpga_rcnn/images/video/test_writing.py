from fractions import Fraction

import av
import pytest
from PIL import Image

from fpga_rcnn.images.video.writing import VideoWriter


def decode(path):
    with av.open(str(path)) as video:
        return list(video.decode(video=0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["a.mp4", "a.MOV", "a.mkv"])
def test_frames_keep_their_times_and_colours_through_a_change_of_size(tmp_path, name):
    writer = VideoWriter(tmp_path / name, Fraction(10))
    for time, size in ((0, (33, 17)), (0.25, (33, 17)), (0.3, (90, 60))):
        writer.write(Image.new("RGB", size, (200, 40, 90)), time)
    writer.close()
    frames = decode(tmp_path / name)
    assert [(x.time, x.width, x.height) for x in frames] == [(t, 34, 18) for t in (0, 0.25, 0.3)]
    assert frames[2].to_image().getpixel((5, 5)) == pytest.approx((200, 40, 90), abs=4)


def test_a_file_that_is_never_closed_plays_up_to_its_last_second(tmp_path):
    writer = VideoWriter(tmp_path / "a.mp4", Fraction(10))
    for number in range(35):
        writer.write(Image.new("RGB", (32, 32)), number / 10)
    assert len(decode(tmp_path / "a.mp4")) >= 25
    writer.close()
