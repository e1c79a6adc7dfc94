from collections import Counter

from boards.fanout import limit_fanout

CLOCK, INPUT, ENABLE, GATED = 2, 3, 4, 5


def cell(kind, output, net, **inputs):
    return {
        "type": kind,
        "parameters": {"INIT": f"{kind} {net}"},
        "port_directions": {output: "output"} | dict.fromkeys(inputs, "input"),
        "connections": {port: [bit] for port, bit in (inputs | {output: net}).items()},
    }


def design():
    """A register gates a LUT, which enables a chain of forty more."""
    cells = {
        "enable": cell("TRELLIS_FF", "Q", ENABLE, CLK=CLOCK, DI=INPUT),
        "gate": cell("LUT4", "Z", GATED, A=ENABLE, B=INPUT),
    }
    for n in range(40):
        source = 9 + n if n else INPUT
        cells[f"link{n}"] = cell("TRELLIS_FF", "Q", 10 + n, CLK=CLOCK, CE=GATED, DI=source)
    return {"cells": cells, "netnames": {"pins": {"bits": [CLOCK, INPUT]}}}


def inputs(cell):
    return {p: bits[0] for p, bits in cell["connections"].items() if p not in "QZ"}


def expression(module, net):
    """Everything that a net is computed from."""
    drivers = [c for c in module["cells"].values() if [net] in map(c["connections"].get, "QZ")]
    if not drivers:
        return net
    (driver,) = drivers
    return driver["parameters"], {p: expression(module, n) for p, n in inputs(driver).items()}


def test_copies_share_the_load_and_compute_the_same():
    module = design()
    limit_fanout(module, 4)
    loads = Counter(net for c in module["cells"].values() for net in inputs(c).values())
    assert max(load for net, load in loads.items() if net not in (CLOCK, INPUT)) == 4
    assert len(module["cells"]) == 42 + 9 + 2
    assert expression(module, 49) == expression(design(), 49)
