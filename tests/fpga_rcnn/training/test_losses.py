import torch
from torchvision.ops import box_iou

from fpga_rcnn.models.faster_rcnn import mobilenet_faster_rcnn
from fpga_rcnn.training.losses import assign_anchors, detection_loss


def test_anchors_go_to_their_object_and_none_to_padding():
    anchors = torch.tensor([[0.0, 0, 32, 32]]) + 16 * torch.arange(12.0)[:, None]
    objects = torch.zeros(2, 3, 5)
    objects[0, :2] = torch.tensor([[16, 16, 48, 48, 1], [124, 124, 132, 132, 2]])
    assigned, boxes = assign_anchors(anchors.expand(2, -1, -1), objects)
    assert assigned.nonzero().tolist() == [[0, 1], [0, 7]]
    assert torch.equal(boxes[assigned], objects[0, :2, :4])


def test_descending_the_loss_teaches_torchvisions_own_inference():
    torch.manual_seed(0)
    model = mobilenet_faster_rcnn(2)
    model.backbone = torch.nn.Conv2d(3, model.backbone.out_channels, 16, 16)
    model.transform.min_size, model.transform.max_size = (128,), 128
    picture = torch.zeros(3, 128, 128)
    picture[:, 20:70, 40:110] = 1
    objects = torch.tensor([[[40.0, 20, 110, 70, 2]], [[0, 0, 0, 0, 0]]])
    images = model.transform.normalize(torch.stack([picture, picture * 0]))
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(50):
        optimiser.zero_grad()
        detection_loss(model, images, objects).backward()
        optimiser.step()
    (found,) = model.eval()([picture])
    assert found["labels"][0] == 2
    assert box_iou(found["boxes"][:1], objects[0, :, :4]) > 0.6
