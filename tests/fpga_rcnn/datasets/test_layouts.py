import pytest
from PIL import Image

from compiler.errors import UserError
from fpga_rcnn.datasets.layouts import HELD_OUT_SPLITS, TRAINING_SPLITS, Layout, read_split
from tests.labelled import write, write_coco, write_picture, write_voc, write_yolo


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


def devkit_with_masks_and_strays(root):
    devkit(root / "VOCdevkit/VOC2007")
    for folder in ("JPEGImages", "SegmentationClass"):
        (root / "VOCdevkit/VOC2007" / folder).mkdir(exist_ok=True)
        for stem in "ab":
            Image.new("L", (8, 6)).save(root / f"VOCdevkit/VOC2007/{folder}/{stem}.png")
    write(root / "VOCdevkit/VOC2007/ImageSets/Segmentation/train.txt", "c")
    write(root / "meta.json", '{"images": 3}')
    write(root / "a.aux.xml", "<PAMDataset/>")


def subfolders_with_one_name(root):
    for folder, stem in (("day1", "a"), ("day2", "a"), ("day2", "b")):
        write_voc(root, f"{folder}/{stem}")
    write(root / "ImageSets/Main/train.txt", "day1/a  1")
    write(root / "ImageSets/Main/val.txt", "b -1")


def lists_of_pairs_beside(root):
    for split, stem in (("train", "a"), ("valid", "b")):
        write_voc(root, stem, annotations="boxes", pictures="photos")
        write(root / f"splits/{split}_list.txt", f"./photos/{stem}.PNG ./boxes/{stem}.xml")


def splits_inside_folders(root):
    write_voc(root, "train/a")
    write_voc(root, "val/b")


def coco_with_strays(root):
    write_coco(root / "coco_train.json", root / "pictures/day1/a.png")
    write_coco(root / "coco_val.json", root / "pictures/day2/b.png")
    write(root / "test.json", '[{"image_id": 3, "score": 1}]')
    write(root / "package.json", "{")


def ultralytics(root, path="/content/datasets/shapes", names="{0: no, 1: 方块}"):
    write_yolo(root / "labels/train", root / "images/train", "a")
    write_yolo(root / "labels/val", root / "images/val", "b")
    write(
        root / "my.yml",
        f"path: {path}\ntrain: images/train\nval: [images/val]\ntest:\nnames: {names}",
    )


def ultralytics_from_windows(root):
    ultralytics(root, "C:\\Users\\me\\shapes", "[other, 方块]")


def roboflow(root):
    write_yolo(root / "train/labels", root / "train/images", "a")
    write_yolo(
        root / "valid/labels", root / "valid/images", "b", "1 .125 .3333333 .625 .4 .5 .6666667"
    )
    places = "".join(
        f"{x}: ../{x.replace('val', 'valid')}/images\n" for x in ("train", "val", "test")
    )
    write(root / "data.yaml", f"{places}names: ['x', '方块']")
    write(root / "README.roboflow.txt", "Exported")


def darknet(root):
    for split, stem in (("train", "a"), ("valid", "b")):
        write_yolo(root / "obj", root / "obj", stem)
        write(root / f"{split}.txt", f"/home/me/darknet/data/obj/{stem}.png")
    write(root / "obj.names", "\ufeffx\r\n方块\r\n\r\n")


def label_img(root):
    for split, stem in (("train", "a"), ("test", "b")):
        write_yolo(root / split, root / split, stem)
        write(root / split / "classes.txt", "x\n方块")


LAYOUTS = [
    *(devkit, voc_in_folders, devkit_with_masks_and_strays, subfolders_with_one_name),
    *(lists_of_pairs_beside, splits_inside_folders, coco, coco_in_folders, coco_with_strays),
    *(ultralytics, ultralytics_from_windows, roboflow, darknet, label_img),
]


def check(layout):
    for defaults, stem in ((TRAINING_SPLITS, "a"), (HELD_OUT_SPLITS, "b")):
        dataset = layout.read(layout.choose(None, defaults))
        (sample,) = dataset.samples
        (item,) = sample.objects
        assert (dataset.classes, sample.image.stem, sample.size) == (["方块"], stem, (80, 60))
        assert item.box == pytest.approx((10, 20, 50, 40))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_data(tmp_path, layout):
    layout(tmp_path)
    check(Layout(tmp_path))


@pytest.mark.parametrize(
    ("layout", "pictures"),
    [(devkit, "JPEGImages"), (coco_with_strays, "pictures"), (ultralytics, "images")],
)
def test_pictures_may_be_kept_apart(tmp_path, layout, pictures):
    layout(tmp_path / "labels")
    (tmp_path / "labels" / pictures).rename(tmp_path / "elsewhere")
    with pytest.raises(UserError, match="give --images"):
        read_split(tmp_path / "labels", None, TRAINING_SPLITS)
    check(Layout(tmp_path / "labels", tmp_path / "elsewhere"))


def test_a_yaml_file_may_point_to_another_folder(tmp_path):
    ultralytics(tmp_path / "shapes", "../shapes")
    (tmp_path / "settings").mkdir()
    check(Layout((tmp_path / "shapes/my.yml").rename(tmp_path / "settings/my.yml")))


def test_a_yolo_picture_without_labels_shows_nothing(tmp_path):
    ultralytics(tmp_path)
    write_yolo(tmp_path / "labels/val", tmp_path / "images/val", "empty", "\n")
    for name in ("images/val/a.png", "images/val/b_mask.png", "results.png"):
        write_picture(tmp_path / name)
    samples = read_split(tmp_path, "val", ())[1].samples
    assert {x.image.stem: len(x.objects) for x in samples} == {"a": 0, "b": 1, "empty": 0}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 .5 .5 .1 .1", "class 2 has no name in .*my.yml"),
        ("1 30 30 40 20", "40 is in pixels"),
        ("1 0,5 0,5 0,1 0,1", "is not numbers"),
        ("1 .5 .5", "width and height"),
        ("1 nan .5 .1 .1", "not finite"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, cause):
    ultralytics(tmp_path)
    write(tmp_path / "labels/val/b.txt", f"\n{line}")
    with pytest.raises(UserError, match=rf"b\.txt, line 2: .*{cause}"):
        read_split(tmp_path, "val", ())


@pytest.mark.parametrize(
    ("layout", "name"),
    [(devkit, "Annotations/b.xml"), (coco_with_strays, "coco_val.json"), (ultralytics, "my.yml")],
)
def test_a_file_that_is_not_unicode_is_named_as_such(tmp_path, layout, name):
    layout(tmp_path)
    text = (tmp_path / name).read_text("utf-8").replace("\\u65b9", "方")
    (tmp_path / name).write_text(text, "gbk")
    with pytest.raises(UserError, match=f"{name}: it is not Unicode"):
        read_split(tmp_path, "val", ())


def test_a_wrong_split_lists_the_right_ones(tmp_path):
    devkit(tmp_path)
    with pytest.raises(UserError, match=r"one of: train, val$"):
        read_split(tmp_path, "test", ())


def test_a_folder_without_annotations_is_refused(tmp_path):
    with pytest.raises(UserError, match="neither VOC"):
        read_split(tmp_path, None, TRAINING_SPLITS)


def test_a_folder_of_trains_among_other_classes_is_no_split(tmp_path):
    for name in ("bus", "car", "train"):
        write_voc(tmp_path, f"{name}/1")
    assert len(read_split(tmp_path, None, TRAINING_SPLITS)[1].samples) == 3
