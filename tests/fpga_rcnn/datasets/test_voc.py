import pytest

from compiler.errors import UserError
from fpga_rcnn.datasets.layouts import read_split
from fpga_rcnn.datasets.samples import Annotation
from fpga_rcnn.datasets.voc import read_annotation
from tests.labelled import voc_object, write, write_voc

PART = voc_object("hand", (2, 2, 3, 3)).replace("object", "part")


def read(tmp_path, body):
    write(tmp_path / "a.xml", f"\ufeff<annotation>{body}</annotation>")
    return read_annotation(tmp_path / "a.xml")[2]


@pytest.mark.parametrize(
    ("body", "boxes"),
    [
        (voc_object("cat", (1, 1, 10, 20)), [(0, 0, 10, 20)]),
        (voc_object(" cat\n", (0, 0, 10, 45.70000076)), [(-1, -1, 10, 45.70000076)]),
        (voc_object("cat", (10, 20, 1, 1)), [(0, 0, 10, 20)]),
        (voc_object("cat", (1, 1, 10, 20), PART), [(0, 0, 10, 20)]),
        (voc_object("cat", (5, 5, 5, 5)), []),
        ("", []),
    ],
)
def test_real_files_quirks(tmp_path, body, boxes):
    assert read(tmp_path, body) == [Annotation("cat", box) for box in boxes]


def test_names_that_look_alike_are_one_class(tmp_path):
    (item,) = read(tmp_path, voc_object("cafe\u0301\xa0 cup", (1, 1, 9, 9)))
    assert item.name == "caf\xe9 cup"


def test_difficult_is_kept(tmp_path):
    assert read(tmp_path, voc_object("cat", (1, 1, 9, 9), "<difficult>1</difficult>"))[0].difficult


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (voc_object("cat", (1, 1, "4,5", 9)), "<xmax> is '4,5'"),
        (voc_object("cat", (1, 1, "nan", 9)), "not finite"),
        ("<object><name>cat</name></object>", "<bndbox>"),
        ("<object>", "mismatched tag"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, body, cause):
    with pytest.raises(UserError, match=rf"a\.xml.*{cause}"):
        read(tmp_path, body)


def test_a_listing_may_hold_names_or_paths(tmp_path):
    for stem in ("a 1", "b.2", "c"):
        write_voc(tmp_path, stem, annotations=".", pictures=".")
    write(tmp_path / "val.txt", "\ufeffb.2 \r\n\r\nC:\\photos\\a 1.png\r\n")
    _, dataset = read_split(tmp_path, "val", ())
    assert [sample.image.name for sample in dataset.samples] == ["b.2.PNG", "a 1.PNG"]
