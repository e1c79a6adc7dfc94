import torch
from torchvision.ops import box_iou

from fpga_rcnn.models.faster_rcnn import FINE_CHANNELS, NECK_CHANNELS, mobilenet_faster_rcnn
from fpga_rcnn.training.losses import assign_anchors, detection_loss


def test_anchors_go_to_their_object_and_none_to_padding():
    anchors = torch.tensor([[0.0, 0, 32, 32]]) + 16 * torch.arange(12.0)[:, None]
    objects = torch.zeros(3, 3, 5)
    objects[0, :2] = torch.tensor([[16, 16, 48, 48, 1], [124, 124, 132, 132, 2]])
    objects[2, 0] = objects[0, 0]
    assigned, boxes = assign_anchors(anchors, 1, objects)
    assert assigned.tolist() == [1, 7, 2 * 12 + 1]
    assert torch.equal(boxes, objects[0, [0, 1, 0], :4])


def test_an_anchor_that_two_objects_want_goes_to_the_better_fit():
    anchors = torch.tensor([[0.0, 0, 32, 32]]) + 100 * torch.arange(12.0)[:, None]
    objects = torch.tensor([[[0.0, 0, 20, 20, 1], [0, 0, 30, 30, 1]]])
    assigned, boxes = assign_anchors(anchors, 1, objects)
    assert (assigned.tolist(), boxes.tolist()) == ([0], [[0, 0, 30, 30]])


def test_a_batch_with_no_object_has_a_loss():
    loss = detection_loss(mobilenet_faster_rcnn(2), torch.rand(2, 3, 96, 96), torch.zeros(2, 1, 5))
    assert 0 < loss.loss < 100


class TwoMaps(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = torch.nn.Conv2d(3, FINE_CHANNELS, 8, 8)
        self.main = torch.nn.Conv2d(3, NECK_CHANNELS, 16, 16)

    def forward(self, x):
        return {"fine": self.fine(x), "main": self.main(x)}


def test_descending_the_loss_teaches_torchvisions_own_inference():
    torch.manual_seed(0)
    model = mobilenet_faster_rcnn(2)
    model.backbone = TwoMaps()
    model.transform.min_size, model.transform.max_size = (128,), 128
    picture = torch.zeros(3, 128, 128)
    picture[:, 20:70, 40:110] = 1
    objects = torch.tensor([[[40.0, 20, 110, 70, 2]], [[0, 0, 0, 0, 0]]])
    images = model.transform.normalize(torch.stack([picture, picture * 0]))
    optimiser = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(50):
        optimiser.zero_grad()
        detection_loss(model, images, objects).loss.backward()
        optimiser.step()
    (found,) = model.eval()([picture])
    assert found["labels"][0] == 2
    assert box_iou(found["boxes"][:1], objects[0, :, :4]) > 0.6
