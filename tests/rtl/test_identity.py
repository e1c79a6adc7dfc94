import enum
import sys

import pytest
from amaranth.hdl import signed
from amaranth.lib import data

from rtl import isa
from rtl.config import LARGE
from rtl.identity import instruction_set
from rtl.isa import header, transfer

FIELDS = transfer.TRANSFER.members


@pytest.fixture
def before():
    identity = LARGE.identity
    instruction_set.cache_clear()
    yield identity
    instruction_set.cache_clear()


@pytest.mark.parametrize(
    ("module", "name", "value"),
    [
        (transfer, "TRANSFER", data.StructLayout(dict(reversed(FIELDS.items())))),
        (transfer, "TRANSFER", data.StructLayout(FIELDS | {"memory_stride": 20})),
        (transfer, "TRANSFER", data.StructLayout(FIELDS | {"memory_stride": signed(19)})),
        (header, "Opcode", enum.IntEnum("Opcode", {"RUN": 0x9, "WAIT": 0xA, "END": 0xD})),
        (header, "COUNT_BITS", 19),
    ],
)
def test_any_change_to_an_instruction_changes_the_core(before, monkeypatch, module, name, value):
    monkeypatch.setattr(module, name, value)
    assert LARGE.identity != before


@pytest.mark.parametrize(("text", "changes"), [("BITS = 3", True), ("# A comment.", False)])
def test_a_new_file_is_found(before, monkeypatch, tmp_path, text, changes):
    (tmp_path / "added.py").write_text(text)
    monkeypatch.setattr(isa, "__path__", [*isa.__path__, str(tmp_path)])
    assert (LARGE.identity != before) == changes
    del sys.modules["rtl.isa.added"]
