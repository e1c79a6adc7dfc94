import pytest
from PIL import Image

from fpga_rcnn.cli import main


def show_bins(*arguments):
    return main(["show", "bins", "--device", "golden", *map(str, arguments)])


def test_bins_of_the_sample_photo(tmp_path):
    assert show_bins("--out", tmp_path) == 0
    with Image.open(tmp_path / "bins.png") as picture:
        assert len(picture.getcolors(1 << 24)) > 1000


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--out", "photo.png"], "is the input picture"),
        (["--out", "bins.txt"], "must end in"),
        (["--box", "100", "100", "120", "120"], "outside the 40x30 photo"),
        (["--bins", "17", "2"], "1 to 16"),
        (["--cells", "0"], "--cells"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(arguments, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (40, 30)).save("photo.png")
    assert show_bins("photo.png", *arguments) == 1
    assert cause in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["photo.png"]
    with Image.open("photo.png") as photo:
        assert photo.size == (40, 30)
