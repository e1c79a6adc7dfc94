"""One file for each board: ``ulx3s_85f.py`` defines ``BOARD`` for ``--board ulx3s-85f``."""
