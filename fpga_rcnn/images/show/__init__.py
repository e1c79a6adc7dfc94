"""Pictures of what the hardware computes, one module for each ``fpga-rcnn show`` subject.

Each has ``add_arguments(parser)`` for its own options, and ``draw(photo, args) -> Figure``, which
runs on ``args.device`` and ``args.board``.
"""
