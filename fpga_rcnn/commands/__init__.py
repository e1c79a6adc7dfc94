"""One module for each ``fpga-rcnn`` subcommand.

Each has ``add_arguments(parser)`` and ``run(args) -> int``. Only the chosen one is imported, which
keeps ``fpga-rcnn --help`` clear of torch's start-up time.
"""
