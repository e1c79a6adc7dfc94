import torch

from golden.table import look_up


def test_each_byte_becomes_its_entry():
    source = torch.arange(256, dtype=torch.uint8).view(4, 8, 8).mT
    table = torch.arange(256).mul(3).to(torch.uint8)
    assert torch.equal(look_up(source, table), source * 3)
