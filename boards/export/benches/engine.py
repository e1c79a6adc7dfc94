"""The test bench of any engine that takes commands and works on a scratchpad."""

from collections.abc import Iterator, Mapping
from itertools import chain

import torch
from amaranth.lib import wiring

from boards.export.benches.frame import Bench, MemoryVectors, Table
from boards.export.benches.selection import samples_by_kind
from compiler.job import Segment
from compiler.lowering.layout import Layout, Operand, ceil_div
from compiler.lowering.network import Network
from compiler.lowering.step import Command, Places, Step
from rtl.config import CoreConfig, Target
from rtl.isa.encoding import pack
from rtl.isa.header import Engine
from rtl.isa.operands import ADDRESS_BITS
from sim.cases import Case

ENGINE = """\
{% extends "memory" %}
{% block ports %}
  // Each command is offered once the one before it is done.
  integer sent = 0, finished = 0;
  reg offering = 0;
  assign s_axis_command_tvalid = offering;
  assign s_axis_command_tdata = offering ? commands[sent] : 0;
  always @(posedge aclk) if (aresetn) begin
    if (offering && s_axis_command_tready) begin
      offering <= 0;
      sent <= sent + 1;
    end else if (finished == {{ tables.commands.rows | length }}) check;
    else if (finished == sent && go[0]) offering <= 1;
    if (done) finished <= finished + 1;
  end

  wire [{{ address_bits - 1 }}:0] write_address;
  wire [WORD_BITS-1:0] write_word;
  assign {write_word, write_address} = m_axis_write_tdata;
  assign m_axis_write_tready = go[1];
  always @(posedge aclk)
    if (aresetn && m_axis_write_tvalid && m_axis_write_tready)
      memory[write_address] <= write_word;
{% for port in reads %}
{% set address, data = "m_axis_%s_address" % port, "s_axis_%s_data" % port %}
{% set ring, asked = port ~ "_ring", port ~ "_asked" %}
{% set offered, taken = port ~ "_offered", port ~ "_taken" %}

  // Words wait in a ring from when they are asked for until they are taken.
  reg [WORD_BITS-1:0] {{ ring }} [0:15];
  integer {{ asked }} = 0, {{ offered }} = 0, {{ taken }} = 0;
  assign {{ address }}_tready = go[{{ 2 * loop.index }}] && {{ asked }} - {{ taken }} < 16;
  assign {{ data }}_tvalid = {{ taken }} < {{ offered }};
  assign {{ data }}_tdata = {{ data }}_tvalid ? {{ ring }}[{{ taken }} % 16] : 0;
  always @(posedge aclk) if (aresetn) begin
    if ({{ address }}_tvalid && {{ address }}_tready) begin
      {{ ring }}[{{ asked }} % 16] <= memory[{{ address }}_tdata];
      {{ asked }} <= {{ asked }} + 1;
    end
    if (go[{{ 2 * loop.index + 1 }}] && {{ offered }} < {{ asked }})
      {{ offered }} <= {{ offered }} + 1;
    if ({{ data }}_tvalid && {{ data }}_tready) {{ taken }} <= {{ taken }} + 1;
  end
{% endfor %}
{% endblock %}
"""


def engine_bench(module: str, engine: Engine, unit: wiring.Component, target: Target) -> Bench:
    scratchpad = _Scratchpad(target.core)
    names, commands, total = [], [], 0
    for case, network, cycles in chain(*samples_by_kind(module, target)):
        if steps := [step for step in network.steps if step.engine is engine]:
            golden = _golden_values(network, case)
            commands += [
                command
                for step in steps
                for command in scratchpad.place(step, network.layouts, golden)
            ]
            names.append(case.name)
            total += cycles
    ports = unit.signature.members
    table = Table(
        len(unit.command.payload.as_value()), [pack(c.layout, c.fields) for c in commands]
    )
    reads = [name for name in ports if name.startswith("read")]
    values = {"reads": reads, "address_bits": ADDRESS_BITS, **scratchpad.vectors.values}
    return Bench(ENGINE, names, total, {"commands": table, **scratchpad.vectors.tables}, values)


def _golden_values(network: Network, case: Case) -> dict[str, torch.Tensor]:
    """Every value, those that only lowering makes included."""
    values = case.graph.golden(case.inputs)
    values |= {name: p.arrange(values[p.source]) for name, p in network.patches.items()}
    # The rest are copies.
    return values | {s.name: values[s.inputs[0]] for s in network.steps if s.name not in values}


class _Scratchpad:
    """Gives every operand of every step a place of its own."""

    def __init__(self, core: CoreConfig) -> None:
        self.vectors = MemoryVectors(core.lanes, core.lanes << ADDRESS_BITS)
        self._lanes, self._free = core.lanes, 0

    def place(
        self, step: Step, layouts: Mapping[str, Layout], values: Mapping[str, torch.Tensor]
    ) -> Iterator[Command]:
        """The commands that make the step's whole result in one tile."""
        sources = [
            _operand(self._hold(layouts[name].pack(values[name])), layouts[name])
            for name in step.inputs
        ]
        constants, workspace = self._hold(step.constants()), self._reserve(step.workspace_words)
        target = _operand(self._reserve(step.result.words), step.result)
        self.vectors.expect(target.base * self._lanes, step.result, values[step.name])
        return step.commands(step.result.whole, Places(sources, target, constants, workspace))

    def _hold(self, content: bytes) -> int:
        base = self._reserve(ceil_div(len(content), self._lanes))
        self.vectors.hold(Segment(base * self._lanes, content))
        return base

    def _reserve(self, words: int) -> int:
        self._free += words
        return self._free - words


def _operand(base: int, layout: Layout) -> Operand:
    return Operand(base, layout.whole, layout.columns)
