import torch

from golden.pool import max_pool


def test_windows_cover_padding_and_a_ragged_end():
    source = torch.tensor([[[9, 1, 2, 3, 4, 0]]], dtype=torch.uint8)
    assert max_pool(source, (1, 3), (1, 2), (0, 1), False).tolist() == [[[9, 3, 4]]]
    assert max_pool(source, (1, 3), (1, 2), (0, 1), True).tolist() == [[[9, 3, 4, 0]]]
