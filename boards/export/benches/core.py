"""The core's test bench: a host on AXI4-Lite, and a memory on AXI4."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from boards.export.benches.frame import Bench, MemoryVectors, Table
from boards.export.benches.selection import input_shapes, samples_by_kind
from boards.export.image import image_size
from compiler.graph import Graph
from compiler.program import assemble
from rtl.config import Target
from rtl.io.axi.bus import LITE_ADDRESS_BITS
from rtl.io.axi.registers import REGISTER_BITS, REGISTERS
from rtl.isa.transfer import BEAT_BYTES
from sim.cases import Case

CORE = """\
{% extends "memory" %}
{% block ports %}
  localparam [63:0] BASE = 64'h{{ "%x" % base }};

  // The host. A row of `script` is {kind, offset, value}.
  localparam WRITE = 0, EXPECT = 1, AWAIT_IRQ = 2;
  integer step = 0;
  reg begun = 0, awvalid = 0, wvalid = 0, arvalid = 0;
  wire [3:0] kind;
  wire [11:0] offset;
  wire [31:0] value;
  assign {kind, offset, value} = script[step % {{ tables.script.rows | length }}];
  assign {s_axi_awvalid, s_axi_awaddr, s_axi_awprot} = {awvalid, offset, 3'd0};
  assign {s_axi_arvalid, s_axi_araddr, s_axi_arprot} = {arvalid, offset, 3'd0};
  assign {s_axi_wvalid, s_axi_wdata, s_axi_wstrb} = {wvalid, value, 4'hf};
  assign {s_axi_bready, s_axi_rready} = go[1:0];
  wire written = s_axi_bvalid && s_axi_bready, read = s_axi_rvalid && s_axi_rready;
  always @(posedge aclk) if (aresetn) begin
    if (s_axi_awready) awvalid <= 0;
    if (s_axi_wready) wvalid <= 0;
    if (s_axi_arready) arvalid <= 0;
    if (read && s_axi_rdata !== value)
      $fatal(1, "FAIL: register 0x%h is 0x%h, not 0x%h", offset, s_axi_rdata, value);
    if (step == {{ tables.script.rows | length }}) check;
    else if (!begun) begin
      {awvalid, wvalid, arvalid} <= {kind == WRITE, kind == WRITE, kind == EXPECT};
      begun <= 1;
    end else if (written || read || kind == AWAIT_IRQ && irq) begin
      step <= step + 1;
      begun <= 0;
    end
  end

  function integer first_word(input [63:0] address, input [7:0] length);
    begin
      first_word = (address - BASE) / WORD_BYTES;
      if (address < BASE || address - BASE + (length + 1) * WORD_BYTES > WORDS * WORD_BYTES)
        $fatal(1, "FAIL: the burst at 0x%h is outside the image", address);
      if (address % 4096 + (length + 1) * WORD_BYTES > 4096)
        $fatal(1, "FAIL: the burst at 0x%h crosses 4 KB", address);
    end
  endfunction

  // The memory serves one read burst and one write burst at a time.
  integer read_at = 0, reads_left = 0;
  reg rvalid = 0, rlast = 0;
  reg [WORD_BITS-1:0] rdata = 0;
  assign m_axi_arready = go[2] && reads_left == 0;
  assign {m_axi_rvalid, m_axi_rdata, m_axi_rlast} = {rvalid, rdata, rlast};
  assign {m_axi_rid, m_axi_rresp} = 0;
  always @(posedge aclk) if (aresetn) begin
    if (m_axi_arvalid && m_axi_arready) begin
      read_at <= first_word(m_axi_araddr, m_axi_arlen);
      reads_left <= m_axi_arlen + 1;
    end
    if (m_axi_rready) rvalid <= 0;
    if (go[3] && reads_left > 0 && (m_axi_rready || !rvalid)) begin
      {rvalid, rdata, rlast} <= {1'b1, memory[read_at], reads_left == 1};
      read_at <= read_at + 1;
      reads_left <= reads_left - 1;
    end
  end

  integer write_at = 0, writes_left = 0;
  reg bvalid = 0;
  assign m_axi_awready = go[4] && writes_left == 0 && !bvalid;
  assign m_axi_wready = go[5] && writes_left > 0;
  assign {m_axi_bvalid, m_axi_bid, m_axi_bresp} = {bvalid, 3'd0};
  always @(posedge aclk) if (aresetn) begin
    if (m_axi_awvalid && m_axi_awready) begin
      write_at <= first_word(m_axi_awaddr, m_axi_awlen);
      writes_left <= m_axi_awlen + 1;
    end
    if (m_axi_bready) bvalid <= 0;
    if (m_axi_wvalid && m_axi_wready) begin
      if (m_axi_wlast !== (writes_left == 1)) $fatal(1, "FAIL: WLAST is on the wrong beat");
      if (&m_axi_wstrb) memory[write_at] <= m_axi_wdata;
      write_at <= write_at + 1;
      writes_left <= writes_left - 1;
      bvalid <= m_axi_wlast;
    end
  end
{% endblock %}
"""

WRITE, EXPECT, AWAIT_IRQ = range(3)
BASE = 0x7_FFFF_F000
"""The image straddles a multiple of 4 GB, so that the whole address is tested."""


def core_case(modules: Sequence[str], target: Target) -> Case:
    """A small case of each module, side by side in one graph."""
    names, ops, outputs = [], [], []
    inputs: dict[str, Any] = {}
    for module in modules:
        samples = sorted(samples_by_kind(module, target)[0], key=lambda sample: sample.cycles)
        case = samples[len(samples) // 2].case
        names.append(f"{module} ({case.name})")
        for op in case.graph.ops:
            sources = tuple(f"{module}.{name}" for name in op.inputs)
            ops.append(replace(op, name=f"{module}.{op.name}", inputs=sources))
        outputs += [f"{module}.{name}" for name in case.graph.outputs]
        inputs |= {f"{module}.{name}": value for name, value in case.inputs.items()}
    graph = Graph(inputs=tuple(inputs), ops=tuple(ops), outputs=tuple(outputs), quantisation={})
    return Case(", ".join(names), graph, inputs)


def core_bench(modules: Sequence[str], target: Target) -> Bench:
    """One program that has a case of each of ``modules``."""
    name, graph, inputs = case = core_case(modules, target)
    program = assemble(graph, input_shapes(case), target)
    job, golden = program.job(inputs), graph.golden(inputs)
    vectors = MemoryVectors(BEAT_BYTES, image_size(program))
    vectors.hold(*job.resident, *job.inputs)
    for output, held in program.outputs.items():
        vectors.expect(program.addresses[held], program.network.layouts[held], golden[output])
    high, low = divmod(BASE, 1 << REGISTER_BITS)
    script = [
        (EXPECT, "identity", target.core.identity),
        (WRITE, "base_low", low),
        (WRITE, "base_high", high),
        (WRITE, "size", image_size(program)),
        (WRITE, "entry", job.entry),
        (WRITE, "interrupt_enable", 1),
        (WRITE, "control", 1),
        (AWAIT_IRQ, "interrupt", 0),
        (EXPECT, "status", 0),
        (WRITE, "interrupt", 1),
        (EXPECT, "interrupt", 0),
    ]
    rows = [
        (kind << LITE_ADDRESS_BITS | REGISTERS[register].offset) << REGISTER_BITS | value
        for kind, register, value in script
    ]
    tables = {"script": Table(4 + LITE_ADDRESS_BITS + REGISTER_BITS, rows), **vectors.tables}
    return Bench(CORE, [name], program.cycles, tables, {"base": BASE, **vectors.values})
