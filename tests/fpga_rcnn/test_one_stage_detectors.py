import onnx
import pytest
import torch
from torch import nn
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD
from torchvision.ops import batched_nms, box_iou, clip_boxes_to_image
from torchvision.transforms.v2.functional import to_pil_image

import fpga_rcnn
from compiler.errors import UserError
from compiler.quantiser import quantise
from tests import one_stage
from tests.one_stage import ANCHORS, HEIGHT, KINDS, WIDTH, make

NAMES = ["cat", "狗", "traffic light"]
PIXELS = one_stage.pictures()
PHOTOS = [to_pil_image(pixels) for pixels in PIXELS]
BATCH = torch.stack(PIXELS) / 255
SIZE = {"size": (HEIGHT, WIDTH)}


def exported(model, path, **metadata):
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(model, (BATCH[:1],), path, dynamo=False)
    file = onnx.load(path)
    onnx.helper.set_model_props(file, metadata)
    onnx.save(file, path)
    return path


def assert_finds(boxes, scores, labels, kind, model, image, classes=range(3)):
    """The float model's ten best boxes are there, or have lost NMS to a near twin."""
    wanted, all_scores = one_stage.boxes_and_scores(kind, model, image)
    wanted = clip_boxes_to_image(wanted, image.shape[1:])
    visible = (wanted[:, 2:] - wanted[:, :2]).amin(1, keepdim=True) > 2
    all_scores = all_scores[:, list(classes)] * visible
    anchor, label = (all_scores > 0.01).nonzero().T
    best = batched_nms(wanted[anchor], all_scores[anchor, label], label, 0.45)[:10]
    anchor, label = anchor[best], label[best]
    overlap = box_iou(wanted[anchor], boxes) * (label[:, None] + 1 == labels)
    overlap *= (all_scores[anchor, label, None] - scores).abs() < 0.05
    assert len(best) == 10 and (overlap.amax(1) > 0.4).all()
    assert (overlap.amax(1) > 0.85).sum() >= 6


def assert_detects(detector, kind, model, pixels, image=None, **more):
    found = detector.detect(to_pil_image(pixels), "golden")
    labels = torch.tensor([detector.classes.index(label) + 1 for label in found.labels])
    image = pixels / 255 if image is None else image
    assert_finds(found.boxes, found.scores, labels, kind, model, image, **more)


@pytest.mark.parametrize("kind", KINDS)
def test_a_module_on_prepared_inputs_gives_its_boxes_on_the_rtl(kind, tmp_path):
    model, inputs = make(kind), BATCH * 2 - 1
    fpga_rcnn.compile(model, inputs).save(tmp_path / "model")
    detector = fpga_rcnn.load(tmp_path / "model")
    (found,), cycles = detector.run(inputs[:1], "rtl")
    assert cycles > 0
    assert_finds(found["boxes"], found["scores"], found["labels"], kind, model, inputs[0])
    with pytest.raises(UserError, match="only `run` takes those"):
        detector.detect(PHOTOS[0], "golden")
    with pytest.raises(UserError, match="prepare them as in training"):
        detector.run(inputs * 255, "golden")


def test_names_and_preparation_come_from_the_file_and_it_runs_at_other_sizes(tmp_path):
    model, names = make("yolov8", lambda x: x.transpose(1, 2)), str(dict(enumerate(NAMES)))
    path = exported(model, tmp_path / "model.onnx", author="Ultralytics", names=names)
    detector = fpga_rcnn.compile(path, PHOTOS, size=128)
    assert detector.classes == NAMES
    for size in (128, 80), (48, 128):
        assert_detects(detector, "yolov8", model, one_stage.pictures(1, *size)[0])
    padded = detector.inputs(torch.zeros(3, 100, 256, dtype=torch.uint8))["image"]
    assert padded.shape == (3, 64, 128) and padded[0, 49:51, 0].tolist() == [0, 114]
    assert_detects(fpga_rcnn.compile(path, BATCH), "yolov8", model, PIXELS[0])


def test_raw_outputs_with_a_preparation_of_their_own(tmp_path):
    model = make("yolov3", "raw")
    path = exported(model, tmp_path / "model.onnx")
    options = {"head": "yolov3", "anchors": torch.tensor(ANCHORS).flatten().tolist()}
    with pytest.raises(UserError, match="give --std"):
        fpga_rcnn.compile(path, PHOTOS, **options)
    mean = [90, 120, 150]
    detector = fpga_rcnn.compile(path, PHOTOS, mean=mean, std=128, bgr=True, **options)
    image = (PIXELS[0].flip(0) - torch.tensor(mean).view(3, 1, 1)) / 128
    assert_detects(detector, "yolov3", model, PIXELS[0], image)


@pytest.mark.parametrize("kind", ["yolov8", "yolov5", "ssd"])
def test_kept_classes_score_as_before(kind):
    model = make(kind)
    detector = fpga_rcnn.compile(model, PHOTOS, std=255, classes=NAMES, keep=NAMES[1:], **SIZE)
    assert detector.classes == NAMES[1:]
    assert_detects(detector, kind, model, PIXELS[0], classes=[1, 2])


def test_an_ssd_is_stretched_and_its_priors_follow_the_size(tmp_path):
    model = make("ssd")
    detector = fpga_rcnn.compile(exported(model, tmp_path / "m.onnx"), PHOTOS, std=255, size=192)
    assert detector.framing.resized(500, 100) == (128, 192)
    assert_detects(detector, "ssd", model, one_stage.pictures(1, 128, 192)[0])


def test_pictures_are_padded_for_the_bodys_strides_and_not_only_the_heads():
    class Pyramid(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.down = nn.Conv2d(3, 16, 8, 8), nn.Conv2d(16, 16, 3, 4, 1)

        def forward(self, image):
            fine = self.first(image)
            return fine + nn.functional.interpolate(self.down(fine), scale_factor=4)

    model = make("yolox")
    model.fine = Pyramid()
    detector = fpga_rcnn.compile(model, PHOTOS, std=255, size=96)
    assert detector.inputs(PIXELS[0][:, :40])["image"].shape == (3, 64, 96)
    assert len(detector.detect(to_pil_image(PIXELS[0][:, :40]), "golden").boxes)


def test_a_threshold_is_applied_on_the_engine():
    detector = fpga_rcnn.compile(make("yolov5"), PHOTOS, std=255, **SIZE)
    every = detector.detect(PHOTOS[0], "rtl")
    threshold = float(every.scores[5])
    few = detector.detect(PHOTOS[0], "rtl", threshold)
    assert torch.equal(few.boxes, every.boxes[every.scores > threshold])
    assert few.cycles < every.cycles


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": NAMES[:2]}, "has 3 classes, but 2 names were given"),
        ({"classes": NAMES, "keep": "cats"}, "no class 'cats'; the nearest are cat"),
        ({"head": "yolov5"}, "decodes its own YOLOv5 boxes"),
        ({"mean": [1, 2]}, "--mean takes one value, or one for each"),
        ({"board": "ulx3s-25f"}, "ulx3s-25f has no room to decode a YOLOv5 head"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(UserError, match=message):
        fpga_rcnn.compile(make("yolov5"), PHOTOS, std=255, **SIZE, **options)


def test_a_quantised_model_that_loses_its_boxes_is_refused(monkeypatch):
    def dimmed(*args, **options):
        result = quantise(*args, **options)
        return result._replace(
            quantised={k: [x // 2 for x in v] for k, v in result.quantised.items()}
        )

    monkeypatch.setattr("compiler.detectors.one_stage.quantise", dimmed)
    with pytest.raises(UserError, match=r"does not track float: .* INT8 finds 0 of"):
        fpga_rcnn.compile(make("yolov8"), BATCH)


class Backbone(nn.Module):
    out_channels = (16, 16)

    def __init__(self):
        super().__init__()
        self.body = make("ssd")

    def forward(self, image):
        fine = self.body.fine(image)
        return {"fine": fine, "coarse": self.body.coarse(fine)}


def small_ssd(kind=SSD):
    priors = DefaultBoxGenerator([[2], [2, 3]], min_ratio=0.2, max_ratio=0.6)
    return kind(Backbone(), priors, (WIDTH, HEIGHT), 4, detections_per_img=30).eval()


def test_torchvisions_ssd_gives_its_own_boxes():
    model, picture = small_ssd(), one_stage.pictures(1, 100, 120)[0] / 255
    (found,) = fpga_rcnn.compile(model, list(BATCH)).run([picture], "rtl").output
    (wanted,) = model([picture])
    assert len(found["boxes"]) == len(wanted["boxes"]) == 30
    alike = box_iou(wanted["boxes"], found["boxes"]) > 0.85
    alike &= wanted["labels"][:, None] == found["labels"]
    assert alike.any(1).sum() >= 20
    torch.testing.assert_close(found["scores"], wanted["scores"], atol=0.04, rtol=0)


@pytest.mark.parametrize(
    "change",
    [
        lambda found: found | {"boxes": found["boxes"] + 2},
        lambda found: found | {"scores": found["scores"].sqrt()},
        lambda found: found | {"labels": found["labels"] - 1},
        lambda found: {key: column[1:] for key, column in found.items()},
    ],
)
def test_an_ssd_that_does_more_is_refused(change):
    class Custom(SSD):
        def postprocess_detections(self, *args):
            return [change(found) for found in super().postprocess_detections(*args)]

    with pytest.raises(UserError, match="own boxes differ from a stock SSD's"):
        fpga_rcnn.compile(small_ssd(Custom), list(BATCH))


def test_ssdlite_compiles():
    torch.manual_seed(0)
    model = ssdlite320_mobilenet_v3_large(weights=None, weights_backbone=None)
    detector = fpga_rcnn.compile(model, list(BATCH[:2]))
    op = detector.graph.ops[-1]
    assert (op.rivals, op.limit, op.iou, len(op.strides)) == (90, 300, 0.55, 6)
    (found,), (wanted,) = detector.run(BATCH[:1], "golden").output, model.eval()([BATCH[0]])
    torch.testing.assert_close(found["scores"], wanted["scores"], atol=1e-3, rtol=0)
