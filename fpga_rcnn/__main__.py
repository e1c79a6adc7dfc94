import sys

from fpga_rcnn.cli import main

sys.exit(main())
