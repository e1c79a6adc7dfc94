"""A MobileNetV2 Faster R-CNN with RoI max pooling, sized for the core's cycle budget."""

import timm
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor
from torchvision.models.detection.rpn import RPNHead
from torchvision.ops import Conv2dNormActivation, RoIPool

IMAGENET_BACKBONE = "mobilenetv2_100.ra_in1k"
LONG_SIDE = 320
STRIDE = 16
ANCHOR_SIZES = (32, 64, 128, 224)
ANCHOR_RATIOS = (0.5, 1.0, 2.0)
NECK_CHANNELS = 160
RPN_CHANNELS = 96
POOLED_CHANNELS = 48
POOLED_SIDE = 7
HEAD_WIDTHS = (320, 256)
PROPOSALS = 64
CANDIDATES_PER_PROPOSAL = 8


def pointwise(inputs: int, outputs: int, *, linear: bool = False) -> nn.Module:
    return Conv2dNormActivation(inputs, outputs, 1, activation_layer=None if linear else nn.ReLU6)


def separable(inputs: int, outputs: int, kernel: int) -> nn.Module:
    depthwise = Conv2dNormActivation(
        inputs, inputs, kernel, groups=inputs, activation_layer=nn.ReLU6
    )
    return nn.Sequential(depthwise, pointwise(inputs, outputs))


def fully_connected(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, outputs, bias=False), nn.BatchNorm1d(outputs), nn.ReLU6()
    )


class Backbone(nn.Module):
    """MobileNetV2, with its stride-16 and stride-32 maps merged into one at stride 16."""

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

    def forward(self, x: Tensor) -> Tensor:
        *to_stride_16, to_160_channels, to_1280_channels = self.stages
        for stage in to_stride_16:
            x = stage(x)
        coarse = self.coarse(to_1280_channels(to_160_channels(x)))
        return self.mix(self.fine(x) + self.upsample(coarse))


class Pooler(nn.Module):
    """RoI max pooling of a narrowed map, which keeps the head's first layer small."""

    def __init__(self) -> None:
        super().__init__()
        self.featmap_names = ["0"]
        self.reduce = pointwise(NECK_CHANNELS, POOLED_CHANNELS)
        self.pool = RoIPool(POOLED_SIDE, 1 / STRIDE)

    def forward(
        self, features: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        # The map must have the boxes' type, and training's bfloat16 is too coarse for boxes.
        return self.pool(self.reduce(features[self.featmap_names[0]]).float(), boxes)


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
            fully_connected(POOLED_CHANNELS * POOLED_SIDE**2, HEAD_WIDTHS[0]),
            fully_connected(*HEAD_WIDTHS),
        ),
        box_predictor=predictor,
        box_score_thresh=0.01,
        box_detections_per_img=max(100, proposals),
    )
    # The constructor accepts only RoIAlign.
    model.roi_heads.box_roi_pool = Pooler()
    return model
