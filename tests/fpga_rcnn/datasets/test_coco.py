import pytest

from compiler.errors import UserError
from fpga_rcnn.datasets.layouts import read_split
from fpga_rcnn.datasets.samples import Annotation
from tests.labelled import write_coco

ENTRY = {"image_id": 3, "category_id": 7, "bbox": [-2, 0, 6, 4]}


def test_crowds_and_mask_areas_are_kept_and_empty_boxes_dropped(tmp_path):
    entries = [ENTRY | {"iscrowd": 1, "area": 9}, ENTRY | {"bbox": [1, 1, 0, 5]}]
    write_coco(tmp_path / "a.json", tmp_path / "a.png", annotations=entries)
    (sample,) = read_split(tmp_path / "a.json", None, ["all"])[1].samples
    assert sample.objects == [Annotation("方块", (0, 0, 4, 4), crowd=True, mask_area=9)]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"annotations": [ENTRY | {"category_id": 8}]}, "category_id 8"),
        ({"annotations": [{"image_id": 3, "category_id": 7}]}, "'bbox' is missing"),
        ({"categories": [{"id": 7, "name": None}]}, "None is not a class name"),
        ({"images": [{"id": 3, "file_name": "gone.png"}]}, "gone.png"),
        ({"images": [{"id": 3, "file_name": "a.png"}] * 2}, "same id"),
        ({"categories": [{"id": 7, "name": "a"}, {"id": "7", "name": "b"}]}, "7 is used twice"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, changes, cause):
    write_coco(tmp_path / "a.json", tmp_path / "a.png", **changes)
    with pytest.raises(UserError, match=rf"a\.json.*{cause}"):
        read_split(tmp_path, None, ["all"])
