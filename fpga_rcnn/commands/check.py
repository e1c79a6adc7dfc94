"""``fpga-rcnn check``: ``sim.check``, for every board in the registry."""

from functools import partial

from boards.registry import TARGETS
from sim import check

add_arguments = partial(check.add_arguments, targets=TARGETS)
run = partial(check.run, targets=TARGETS)
