import pytest

from compiler.errors import UserError
from fpga_rcnn.datasets.layouts import HELD_OUT_SPLITS, TRAINING_SPLITS, read_split
from fpga_rcnn.datasets.samples import Annotation
from tests.labelled import write, write_coco, write_voc


def devkit(root):
    for split, stem in (("train", "a"), ("val", "b"), ("cat_train", "c")):
        write_voc(root, stem)
        write(root / f"ImageSets/Main/{split}.txt", stem)


def coco(root):
    write_coco(root / "annotations/instances_train2017.json", root / "train2017/a.png")
    write_coco(root / "annotations/instances_val2017.json", root / "val2017/b.png")
    write(root / "annotations/captions_val2017.json", "{}")


def coco_in_folders(root):
    write_coco(root / "train/_annotations.coco.json", root / "train/a.png")
    write_coco(root / "valid/_annotations.coco.json", root / "valid/b.png")


def voc_in_folders(root):
    write_voc(root / "train", "a", annotations=".", pictures=".")
    write_voc(root / "test", "b", annotations="annotations", pictures="images")


@pytest.mark.parametrize("layout", [devkit, coco, coco_in_folders, voc_in_folders])
def test_every_layout_gives_the_same_data(tmp_path, layout):
    layout(tmp_path)
    for defaults, stem in ((TRAINING_SPLITS, "a"), (HELD_OUT_SPLITS, "b")):
        _, dataset = read_split(tmp_path, None, defaults)
        (sample,) = dataset.samples
        assert dataset.classes == ["方块"]
        assert (sample.image.stem, sample.objects) == (stem, [Annotation("方块", (10, 20, 50, 40))])


def test_a_wrong_split_lists_the_right_ones(tmp_path):
    devkit(tmp_path)
    with pytest.raises(UserError, match=r"one of: train, val$"):
        read_split(tmp_path, "test", ())


def test_a_folder_without_annotations_is_refused(tmp_path):
    with pytest.raises(UserError, match="neither VOC"):
        read_split(tmp_path, None, TRAINING_SPLITS)
