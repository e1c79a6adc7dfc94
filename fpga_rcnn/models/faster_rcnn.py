"""A MobileNetV2 Faster R-CNN with RoI max pooling, sized for the core's cycle budget."""

from typing import Any

import timm
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.image_list import ImageList
from torchvision.models.detection.rpn import RegionProposalNetwork, RPNHead
from torchvision.ops import Conv2dNormActivation, RoIPool

from compiler.detectors.rcnn_parts import maps_for

IMAGENET_BACKBONE = "mobilenetv2_100.ra_in1k"
LONG_SIDE = 320
STRIDE = 16
FINE_STRIDE = 8
ANCHOR_SIZES = (32, 64, 128, 224)
ANCHOR_RATIOS = (0.5, 1.0, 2.0)
NECK_CHANNELS = 160
RPN_CHANNELS = 96
FINE_CHANNELS = 48
POOLED_SIDE = 5
HEAD_WIDTHS = (320, 256)
PROPOSALS = 80
CANDIDATES_PER_PROPOSAL = 8


def pointwise(inputs: int, outputs: int, *, linear: bool = False) -> nn.Sequential:
    return Conv2dNormActivation(inputs, outputs, 1, activation_layer=None if linear else nn.ReLU6)


def separable(
    inputs: int, outputs: int, kernel: int, *, stride: int = 1, linear: bool = False
) -> nn.Sequential:
    depthwise = Conv2dNormActivation(
        inputs, inputs, kernel, stride, groups=inputs, activation_layer=nn.ReLU6
    )
    return nn.Sequential(depthwise, pointwise(inputs, outputs, linear=linear))


def fully_connected(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU6()
    )


def silent(block: nn.Sequential) -> nn.Sequential:
    """A branch that adds nothing until it has been trained."""
    nn.init.zeros_(list(block.modules())[-1].get_parameter("weight"))
    return block


class Detail(nn.Module):
    """Sharpens a map with the backbone's own at stride 8, and passes what it finds back down."""

    def __init__(self) -> None:
        super().__init__()
        hidden = 2 * FINE_CHANNELS
        self.lateral = silent(pointwise(32, FINE_CHANNELS, linear=True))
        self.refine = silent(
            nn.Sequential(
                pointwise(FINE_CHANNELS, hidden), separable(hidden, FINE_CHANNELS, 3, linear=True)
            )
        )
        self.down = silent(separable(FINE_CHANNELS, NECK_CHANNELS, 3, stride=2, linear=True))

    def forward(self, early: Tensor, enlarged: Tensor, main: Tensor) -> dict[str, Tensor]:
        fine = enlarged + self.lateral(early)
        fine = fine + self.refine(fine)
        return {"fine": fine, "main": main + self.down(fine)}


class Backbone(nn.Module):
    """MobileNetV2, with its last three strides merged into a fine map and a main one."""

    out_channels = NECK_CHANNELS

    def __init__(self, *, imagenet: bool) -> None:
        super().__init__()
        # Stochastic depth acts only in training, where it slows overfitting.
        body = timm.create_model(IMAGENET_BACKBONE, pretrained=imagenet, drop_path_rate=0.1)
        stem, norm, blocks, widen, widen_norm, *_ = body.children()
        *stages, last = blocks.children()
        # The widening layer is kept for what ImageNet taught it about similar classes.
        last = nn.Sequential(*last.children(), widen, widen_norm)
        self.stages = nn.ModuleList([nn.Sequential(stem, norm), *stages, last])
        self.fine = pointwise(96, NECK_CHANNELS, linear=True)
        self.coarse = pointwise(1280, NECK_CHANNELS, linear=True)
        self.upsample = nn.Upsample(scale_factor=2)
        self.mix = nn.Sequential(
            separable(NECK_CHANNELS, NECK_CHANNELS, 5), separable(NECK_CHANNELS, NECK_CHANNELS, 3)
        )
        # The fine map is the one pooled, so it is narrow to keep the head's first layer small.
        self.narrow = pointwise(NECK_CHANNELS, FINE_CHANNELS)
        self.detail = Detail()

    def forward(self, x: Tensor) -> dict[str, Tensor]:
        maps = [x := stage(x) for stage in self.stages]
        at_stride_8, at_stride_16, at_stride_32 = maps[3::2]
        main = self.mix(self.fine(at_stride_16) + self.upsample(self.coarse(at_stride_32)))
        return self.detail(at_stride_8, self.upsample(self.narrow(main)), main)


class Proposer(RegionProposalNetwork):
    """An RPN on the main map alone. A fine one's outputs would not fit on the smaller boards."""

    featmap_names = ("main",)

    def forward(self, images: ImageList, features: dict[str, Tensor], targets: Any = None) -> Any:
        return super().forward(images, maps_for(self, features), targets)


class Pooler(nn.Module):
    """RoI max pooling of the fine map."""

    def __init__(self) -> None:
        super().__init__()
        self.featmap_names = ["fine"]
        self.pool = RoIPool(POOLED_SIDE, 1 / FINE_STRIDE)

    def forward(
        self, features: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        # The map must have the boxes' type, and training's bfloat16 is too coarse for boxes.
        return self.pool(features["fine"].float(), boxes)


def mobilenet_faster_rcnn(
    class_count: int,
    *,
    imagenet: bool = False,
    size: int = LONG_SIDE,
    anchor_sizes: tuple[int, ...] = ANCHOR_SIZES,
    proposals: int = PROPOSALS,
) -> FasterRCNN:
    """An untrained detector of ``class_count`` classes, background not counted.

    With ``imagenet``, the backbone starts from timm's weights, which are downloaded once.
    """
    rpn_head = RPNHead(RPN_CHANNELS, len(anchor_sizes) * len(ANCHOR_RATIOS))
    rpn_head.conv = separable(NECK_CHANNELS, RPN_CHANNELS, 3)
    # Nearly every anchor is background; starting there keeps the first steps calm.
    nn.init.constant_(rpn_head.cls_logits.bias, -4.0)
    predictor = FastRCNNPredictor(HEAD_WIDTHS[1], class_count + 1)
    # Equal rows that get equal gradients stay equal, so all classes share one box regressor.
    nn.init.zeros_(predictor.bbox_pred.weight)
    nn.init.zeros_(predictor.bbox_pred.bias)
    model = FasterRCNN(
        Backbone(imagenet=imagenet),
        min_size=size,
        max_size=size,
        rpn_anchor_generator=AnchorGenerator((anchor_sizes,), (ANCHOR_RATIOS,)),
        rpn_head=rpn_head,
        rpn_pre_nms_top_n_test=CANDIDATES_PER_PROPOSAL * proposals,
        rpn_post_nms_top_n_test=proposals,
        box_head=nn.Sequential(
            nn.Flatten(),
            fully_connected(FINE_CHANNELS * POOLED_SIDE**2, HEAD_WIDTHS[0]),
            fully_connected(*HEAD_WIDTHS),
        ),
        box_predictor=predictor,
        box_score_thresh=0.005,
        box_detections_per_img=max(100, proposals),
    )
    # The constructor accepts only RoIAlign, and makes its own RPN.
    model.rpn.__class__ = Proposer
    model.roi_heads.box_roi_pool = Pooler()
    return model
