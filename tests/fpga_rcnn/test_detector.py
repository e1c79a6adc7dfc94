import pytest
import torch
from PIL import ExifTags, Image
from torch import nn
from torchvision.ops import MultiScaleRoIAlign, box_iou
from torchvision.transforms.v2.functional import to_pil_image

import fpga_rcnn
from compiler.errors import UserError
from fpga_rcnn.images.reading import read_image
from tests.models import detector

CLASSES = ["cat", "狗", "traffic light"]


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    model, pictures = detector()
    path = tmp_path_factory.mktemp("detector") / "model.safetensors"
    fpga_rcnn.compile(model, pictures, classes=CLASSES).save(path)
    return model, pictures, fpga_rcnn.load(path)


def test_boxes_and_scores_are_torchvisions():
    # Nothing is ranked or suppressed: an untrained model's near ties would fall either way.
    limits = ("rpn_pre_nms_top_n_test", "rpn_post_nms_top_n_test", "box_detections_per_img")
    model, pictures = detector(**dict.fromkeys(limits, 800), rpn_nms_thresh=1, box_nms_thresh=1)
    results = fpga_rcnn.compile(model, pictures).run(pictures, "golden").output
    for found, picture in zip(results, pictures, strict=True):
        (expected,) = model([picture])
        alike = box_iou(expected["boxes"], found["boxes"]) > 0.9
        alike &= expected["labels"][:, None] == found["labels"]
        alike &= (expected["scores"][:, None] - found["scores"]).abs() < 0.03
        clear = alike[expected["scores"] > model.roi_heads.score_thresh + 0.03]
        assert len(clear) > 50
        assert clear.any(1).float().mean() > 0.95


def test_limits_are_read_from_the_model(compiled):
    ops = {op.name: op for op in compiled[2].graph.ops}
    assert (ops["rpn"].top_k, ops["rpn"].limit, ops["rpn"].iou) == (30, 20, 0.7)
    assert (ops["roi_heads"].limit, ops["roi_heads"].iou) == (40, 0.5)
    assert ops["roi_heads.box_roi_pool"].strides == (8, 16)


def test_the_rtl_gives_goldens_boxes(compiled):
    _, pictures, ours = compiled
    for picture in map(to_pil_image, pictures[:2]):
        found, expected = ours.detect(picture, "rtl"), ours.detect(picture, "golden")
        assert found.cycles > 0 and expected.cycles is None
        assert found.labels == expected.labels != []
        assert torch.equal(found.boxes, expected.boxes)


def test_thresholds_above_and_below_the_models(compiled):
    _, pictures, ours = compiled
    picture = to_pil_image(pictures[0])
    own = ours.detect(picture, "golden")
    assert set(own.labels) <= set(CLASSES)
    assert own.scores.tolist() == sorted(own.scores.tolist(), reverse=True)
    assert own.scores.min() > 0.3
    strict = ours.detect(picture, "golden", threshold=float(own.scores[2]))
    assert torch.equal(strict.boxes, own.boxes[own.scores > own.scores[2]])
    assert 0.1 < ours.detect(picture, "golden", threshold=0.1).scores.min() < 0.3
    assert ours.detect(picture, "golden", threshold=1).boxes.shape == (0, 4)
    with pytest.raises(UserError, match="from 0 to 1, not 50"):
        ours.detect(picture, "golden", threshold=50)


def test_detect_filters_a_large_picture_and_run_does_not(compiled):
    _, _, ours = compiled
    torch.manual_seed(0)
    noise = torch.randint(256, (3, 1500, 1500), dtype=torch.uint8)
    assert ours.inputs(noise)["image"].float().std() < 10
    assert ours.framing.inputs(noise)["image"].float().std() > 30


@pytest.mark.parametrize("mode", ["RGB", "P", "RGBA", "LA"])
def test_an_opened_picture_equals_its_file(compiled, tmp_path, mode):
    _, pictures, ours = compiled
    picture, exif = to_pil_image(pictures[0]).convert(mode), Image.Exif()
    if mode.endswith("A"):
        picture.putalpha(Image.linear_gradient("L").resize(picture.size))
    exif[ExifTags.Base.Orientation] = 6
    picture.save(path := tmp_path / "picture.png", exif=exif)
    opened, read = (ours.detect(image, "golden") for image in (Image.open(path), read_image(path)))
    assert len(read.boxes) and torch.equal(opened.boxes, read.boxes)


def test_other_keys_of_the_interface_are_saved(compiled, tmp_path):
    compiled[2].with_interface(note={"side": 3}).save(tmp_path / "noted")
    fpga_rcnn.load(tmp_path / "noted").save(tmp_path / "again")
    assert fpga_rcnn.load(tmp_path / "again").interface["note"] == {"side": 3}


def test_bad_pictures_and_names_are_refused(compiled):
    model, pictures, ours = compiled
    with pytest.raises(UserError, match="from 0 to 1"):
        ours.run([pictures[0] * 255], "golden")
    with pytest.raises(UserError, match="takes 3 channels, not 1"):
        ours.run(pictures[0][:1], "golden")
    with pytest.raises(UserError, match="3 classes besides the background, but 4 names"):
        fpga_rcnn.compile(model, pictures, classes=["bird", *CLASSES])


def test_every_part_is_examined_before_a_refusal():
    model, pictures = detector(box_roi_pool=MultiScaleRoIAlign(["0"], 3, sampling_ratio=-1))
    model.backbone.body["1"][1] = nn.GroupNorm(2, 12)
    model.rpn.head.conv[0][1] = nn.Softmax(1)
    model.roi_heads.box_head.fc7 = nn.LayerNorm(24)
    with pytest.raises(UserError) as refusal:
        fpga_rcnn.compile(model, pictures)
    for path in ("backbone.body.1.1", "rpn.head.conv.0.1", "box_roi_pool", "box_head.fc7"):
        assert f"{path} (" in str(refusal.value)
