"""What all test benches share: the clock, random pauses, tables of vectors and a memory.

Everything but the clock changes on a rising edge by non-blocking assignment, so that no result
depends on a simulator's order of events.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from boards.export.ports import Port
from boards.export.templating import render
from compiler.job import Segment
from compiler.lowering.layout import Layout, cut

FRAME = """\
// Checks {{ module }} against golden vectors, with random pauses on every port.
// Run it in this folder. It prints PASS, or stops with an error that starts with FAIL.
//   iverilog -o bench tb_{{ module }}.v ../{{ module }}.v && vvp bench
//   (or) verilator --binary tb_{{ module }}.v ../{{ module }}.v && obj_dir/Vtb_{{ module }}
// Cases: {{ cases | join("; ") }}
`timescale 1ns / 1ps
/* verilator lint_off WIDTH */
module tb_{{ module }};
  localparam CYCLE_LIMIT = {{ cycle_limit }};
{% for port in ports %}
  wire {{ "[%d:0] " % (port.width - 1) if port.width > 1 }}{{ port.name }};
{% endfor %}
  reg aclk = 0, aresetn = 0;
  integer cycle = 0;

  {{ module }} dut (
{% for port in ports %}
    .{{ port.name }}({{ port.name }}),
{% endfor %}
    .aclk(aclk),
    .aresetn(aresetn)
  );

  // Each port has its own bit of `go`, which is low on a quarter of the cycles.
  reg [31:0] go = 0;
  always #5 aclk = !aclk;
  always @(posedge aclk) begin
    go <= $random | $random;
    cycle <= cycle + 1;
    aresetn <= cycle >= 2;
    if (cycle == CYCLE_LIMIT) $fatal(1, "FAIL: {{ module }} did not finish");
  end

{% for name, table in tables.items() %}
  reg [{{ table.width - 1 }}:0] {{ name }} [0:{{ table.rows | length - 1 }}];
{% endfor %}
  initial begin
{% for name, table in tables.items() %}
    $readmemh("{{ module }}_{{ name }}.mem", {{ name }});
{% endfor %}
  end

{% block body %}{% endblock %}
endmodule
"""

MEMORY = """\
{% extends "frame" %}
{% block body %}
  localparam WORD_BYTES = {{ word_bytes }}, WORD_BITS = 8 * WORD_BYTES, WORDS = {{ words }};
  reg [WORD_BITS-1:0] memory [0:WORDS-1];

  // The memory holds noise, then the rows of `contents`: {address, word}.
  task load;
    integer row;
    begin
      for (row = 0; row < WORDS; row = row + 1) memory[row] = {$random, $random, $random, $random};
      for (row = 0; row < {{ tables.contents.rows | length }}; row = row + 1)
        memory[contents[row] >> WORD_BITS] = contents[row];
    end
  endtask
  always @(posedge aclk) if (cycle == 0) load;

  // A row of `expected` is {address, a bit for each byte that matters, word}.
  task check;
    integer row, lane, address, compared;
    begin
      compared = 0;
      for (row = 0; row < {{ tables.expected.rows | length }}; row = row + 1)
        for (lane = 0; lane < WORD_BYTES; lane = lane + 1)
          if (expected[row][WORD_BITS + lane]) begin
            address = expected[row] >> (WORD_BITS + WORD_BYTES);
            compared = compared + 1;
            if (memory[address][8*lane +: 8] !== expected[row][8*lane +: 8])
              $fatal(1, "FAIL: byte %0d of word %0d is %0d, not %0d", lane, address,
                     memory[address][8*lane +: 8], expected[row][8*lane +: 8]);
          end
      if (compared != {{ compared }}) $fatal(1, "FAIL: the vectors did not load");
      $display("PASS: {{ module }} equals golden in %0d bytes after %0d cycles", compared, cycle);
      $finish;
    end
  endtask

{% block ports %}{% endblock %}
{% endblock %}
"""

_ADDRESS_BITS = 32
_PATIENCE = 20
"""A bench gives up after this many times the cycles that it should take."""


class Table(NamedTuple):
    width: int
    rows: Sequence[int]

    def text(self) -> str:
        """As ``$readmemh`` reads it."""
        return "".join(f"{row:0{-(-self.width // 4)}x}\n" for row in self.rows)


class Bench(NamedTuple):
    template: str
    cases: Sequence[str]
    cycles: int
    """An estimate."""
    tables: Mapping[str, Table]
    values: Mapping[str, Any]
    """Whatever else the template names."""

    def files(self, module: str, ports: Sequence[Port]) -> dict[str, str]:
        verilog = render(
            self.template,
            {"frame": FRAME, "memory": MEMORY},
            module=module,
            ports=ports,
            cases=self.cases,
            cycle_limit=_PATIENCE * self.cycles,
            tables=self.tables,
            **self.values,
        )
        tables = {f"{module}_{name}.mem": table.text() for name, table in self.tables.items()}
        return {f"tb_{module}.v": verilog, **tables}


class MemoryVectors:
    """What a bench's memory holds at the start, and must hold at the end. Addresses count bytes."""

    def __init__(self, word_bytes: int, total_bytes: int) -> None:
        self._word_bytes, self._words = word_bytes, total_bytes // word_bytes
        self._contents: list[int] = []
        self._expected: list[int] = []
        self._compared = 0

    def hold(self, *segments: Segment) -> None:
        for address, content in segments:
            for row, word in self._rows(address, content):
                self._contents.append(row << 8 * self._word_bytes | int.from_bytes(word, "little"))

    def expect(self, address: int, layout: Layout, value: torch.Tensor) -> None:
        """Lanes that no channel uses may hold anything."""
        used = self._rows(address, layout.pack(torch.ones_like(value)))
        for (row, word), (_, lanes) in zip(
            self._rows(address, layout.pack(value)), used, strict=True
        ):
            where = row << self._word_bytes | sum(flag << lane for lane, flag in enumerate(lanes))
            self._expected.append(where << 8 * self._word_bytes | int.from_bytes(word, "little"))
        self._compared += value.numel()

    @property
    def tables(self) -> dict[str, Table]:
        return {
            "contents": Table(_ADDRESS_BITS + 8 * self._word_bytes, self._contents),
            "expected": Table(_ADDRESS_BITS + 9 * self._word_bytes, self._expected),
        }

    @property
    def values(self) -> dict[str, int]:
        return {"word_bytes": self._word_bytes, "words": self._words, "compared": self._compared}

    def _rows(self, address: int, content: bytes) -> Iterable[tuple[int, bytes]]:
        words = (
            content[part.start : part.stop] for part in cut(range(len(content)), self._word_bytes)
        )
        return enumerate(words, address // self._word_bytes)
