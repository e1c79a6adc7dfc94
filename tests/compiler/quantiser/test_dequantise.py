import torch
from torch.nn.utils import fuse_conv_bn_eval

import fpga_rcnn
from compiler.quantiser.dequantise import real_parameters
from tests.models import classifier


def test_weights_come_back_by_path_with_batch_norm_folded_in():
    model, batch = classifier()
    parameters = real_parameters(fpga_rcnn.compile(model, batch).graph)
    layers = {"0": fuse_conv_bn_eval(model[0], model[1]), "3": model[3], "6": model[6]}
    assert parameters.keys() == layers.keys()
    for path, (weight, bias) in parameters.items():
        torch.testing.assert_close(
            weight.flatten(1), layers[path].weight.flatten(1), rtol=0, atol=0.02
        )
        torch.testing.assert_close(bias, layers[path].bias, rtol=0, atol=0.05)
