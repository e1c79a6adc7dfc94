import pytest
from amaranth.sim import Simulator

from rtl.clocks import Clocks
from rtl.io.sdram.chip import Command
from sim.board import sdram
from sim.board.sdram import Breach

ALL = AUTO = 1 << 10


def activate(bank=0):
    return {"command": Command.ACTIVATE, "bank": bank}


def read(address=0):
    return {"command": Command.READ, "address": address}


def write(address=0, drive=1):
    return [{"command": Command.WRITE, "address": address, "drive": 1}, *[{"drive": drive}] * 3]


def mode(value=0x32):
    return {"command": Command.MODE, "address": value}


PRECHARGE = {"command": Command.PRECHARGE, "address": ALL}
REFRESH = {"command": Command.REFRESH}
ASLEEP = {"clock_enable": 0}
PAUSE = [{"clock_enable": 0, "mask": 1}] * 11
REFRESHES = [REFRESH, 6] * 8
START = [*PAUSE, 10, PRECHARGE, 2, *REFRESHES, mode(), 1]
OPEN = [*START, activate(), 2]


def first_breach(script, monkeypatch, clock_hz=100e6):
    """A number in ``script`` is that many cycles with no command."""
    monkeypatch.setattr(sdram, "T_POWER_UP", 100)
    monkeypatch.setattr(sdram, "T_RAS_MAX", 1000)
    monkeypatch.setattr(sdram, "T_REFRESH_INTERVAL", 1000)
    chip, found = sdram.SdramModel(Clocks(clock_hz)), []
    idle = {"command": Command.NOP, "clock_enable": 1, "mask": 0, "drive": 0, "address": 0}

    async def bench(ctx):
        for step in [*script, 10]:
            for name, value in (idle | ({} if isinstance(step, int) else step)).items():
                ctx.set(getattr(chip.pins, name), value)
            await ctx.tick().repeat(step if isinstance(step, int) else 1)
        found.append(Breach(ctx.get(chip.breach)))

    simulator = Simulator(chip)
    simulator.add_clock(1 / clock_hz)
    simulator.add_testbench(bench)
    simulator.run()
    return found[0]


@pytest.mark.parametrize(
    ("breach", "script"),
    [
        (Breach.NONE, [*OPEN, read(), 7, *write(), 1, PRECHARGE, 2, REFRESH, 6, activate()]),
        (Breach.NONE, [*OPEN, read(AUTO), 6, activate(), 2, *write(AUTO), 4, activate()]),
        (Breach.POWER_UP_PAUSE, [*PAUSE[:8], 1, PRECHARGE]),
        (Breach.POWER_UP_PAUSE, [*PAUSE, 5, PRECHARGE]),
        (Breach.INITIALISATION_ORDER, [*PAUSE, 10, REFRESH]),
        (Breach.INITIALISATION_ORDER, [*PAUSE, 10, PRECHARGE, 2, *REFRESHES, activate()]),
        (Breach.INITIALISATION_ORDER, [*PAUSE, 10, PRECHARGE, 2, mode(), 1, activate()]),
        (Breach.UNMODELLED_MODE_OR_COMMAND, [*START, mode(0x22)]),
        (Breach.ROW_NOT_OPEN, [*START, read()]),
        (Breach.ROW_NOT_OPEN, [*OPEN, read(AUTO), 3, read()]),
        (Breach.ROW_ALREADY_OPEN, [*OPEN, 9, activate()]),
        (Breach.ROW_ALREADY_OPEN, [*OPEN, 9, REFRESH]),
        (Breach.T_RCD, [*START, activate(), 1, read()]),
        (Breach.T_RP, [*OPEN, 9, PRECHARGE, 1, activate()]),
        (Breach.T_RP, [*OPEN, read(AUTO), 5, activate()]),
        (Breach.T_RP, [*OPEN, *write(AUTO), 3, activate()]),
        (Breach.T_RAS, [*OPEN, 1, PRECHARGE]),
        (Breach.T_RAS_MAX, [*OPEN, 100]),
        (Breach.T_RRD, [*START, activate(0), activate(1)]),
        (Breach.T_WR, [*OPEN, *write(), PRECHARGE]),
        (Breach.T_RFC, [*START, REFRESH, 5, activate()]),
        (Breach.T_MRD, [*START, mode(), activate()]),
        (Breach.REFRESH_OVERDUE, [*START, 200]),
        (Breach.REFRESH_OVERDUE, [*START, *[REFRESH, 130] * 5]),
        (Breach.BURST_CUT_SHORT, [*OPEN, read(), 2, read()]),
        (Breach.BURST_CUT_SHORT, [*OPEN, read(), 2, PRECHARGE]),
        (Breach.BUS_CONTENTION, [*OPEN, read(), 6, *write()]),
        (Breach.NONE, [*START, REFRESH, 6, ASLEEP]),
        (Breach.POWER_DOWN, [*START, REFRESH, 5, ASLEEP]),
        (Breach.POWER_DOWN, [*OPEN, ASLEEP]),
        (Breach.POWER_DOWN, [*START, REFRESH | ASLEEP]),
        (Breach.WRITE_DATA_MISSING, [*OPEN, *write(drive=0)]),
    ],
)
def test_each_rule_is_enforced_to_the_cycle(breach, script, monkeypatch):
    assert first_breach(script, monkeypatch) == breach


def test_row_cycle_time_binds_where_its_parts_would_allow_less(monkeypatch):
    monkeypatch.setattr(sdram, "T_RC", 90)
    assert first_breach([*OPEN, 2, PRECHARGE, 2, activate()], monkeypatch) == Breach.T_RC
