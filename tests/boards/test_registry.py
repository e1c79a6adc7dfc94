import sys

import pytest

from boards import catalogue
from boards.registry import TARGETS, board_names, find_board, find_target
from compiler.errors import UserError
from rtl import config

MY_BOARD = """
from amaranth_boards.ulx3s import ULX3S_45F_Platform

from boards.board import BoardDefinition
from rtl.config import TARGETS

BOARD = BoardDefinition(
    platform=ULX3S_45F_Platform,
    target=TARGETS["ulx3s-25f"],
    clock_mhz=100,
    seed=1,
    loader_name="ulx3s",
)
"""


@pytest.fixture
def added(tmp_path, monkeypatch):
    (tmp_path / "my_board.py").write_text(MY_BOARD)
    (tmp_path / "broken.py").write_text("BOARD = (")
    monkeypatch.setattr(catalogue, "__path__", [*catalogue.__path__, str(tmp_path)])
    yield
    sys.modules.pop("boards.catalogue.my_board", None)


def test_each_ulx3s_has_its_own_target_and_device():
    for name in board_names():
        board = find_board(name)
        assert board.target == config.TARGETS[name] == TARGETS[name]
        assert board.platform.device.lower().endswith(name[-3:])


def test_one_file_adds_a_board_under_its_own_name(added):
    assert {"my-board", "axi", "ulx3s-85f"} <= {*TARGETS}
    target = find_target("my-board")
    assert (target.name, target.core) == ("my-board", config.SMALL)


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(UserError, match="choose from ulx3s-25f, ulx3s-45f, ulx3s-85f, axi"):
        find_target("ulx3s")
