import torch

from fpga_rcnn.images.show.bins import find_bins
from rtl.config import DEFAULT_TARGET


def test_five_cells_into_three_bins():
    brightness = torch.arange(25, dtype=torch.uint8).view(5, 5)
    bins = find_bins(brightness, [0, 0, 4, 4], (3, 3), 1.0, "rtl", DEFAULT_TARGET)
    assert [found.columns for found in bins[:3]] == [range(2), range(1, 4), range(3, 5)]
    assert [found.rows for found in bins[::3]] == [range(2), range(1, 4), range(3, 5)]
    assert [found.value for found in bins] == [6, 8, 9, 16, 18, 19, 21, 23, 24]
    assert all(found.winner == divmod(found.value, 5) for found in bins)
