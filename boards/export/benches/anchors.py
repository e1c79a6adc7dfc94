"""The anchor generator's test bench."""

import random

from boards.export.benches.frame import Bench, Table
from compiler.ops.boxes import Anchors
from rtl.anchors import ANCHOR, ANCHOR_RANGE, TABLE_ROW
from rtl.config import Target
from rtl.isa.boxes import GRID
from rtl.isa.encoding import Fields, pack
from sim.check import DEFAULT_SEED, cases_of

ANCHORS = """\
{% extends "frame" %}
{% block body %}
  // A row of `jobs` is {grid, whether it is a request or a row of the table, that payload}.
  localparam JOBS = {{ tables.jobs.rows | length }}, ANCHORS = {{ tables.expected.rows | length }};
  integer sent = 0, received = 0;
  reg offering = 0, is_request = 0;
  reg [{{ grid_bits - 1 }}:0] job_grid = 0;
  reg [{{ payload_bits - 1 }}:0] payload = 0;
  assign grid = job_grid;
  assign s_axis_request_tvalid = offering && is_request;
  assign s_axis_table_tvalid = offering && !is_request;
  assign s_axis_request_tdata = payload;
  assign s_axis_table_tdata = payload;
  assign m_axis_anchors_tready = go[1];

  always @(posedge aclk) if (aresetn) begin
    if (offering) begin
      if (is_request ? s_axis_request_tready : s_axis_table_tready) offering <= 0;
    end else if (!busy && sent == JOBS) begin
      if (received != ANCHORS) $fatal(1, "FAIL: %0d anchors came, not %0d", received, ANCHORS);
      $display("PASS: {{ module }} equals golden in %0d anchors after %0d cycles", received, cycle);
      $finish;
    end else if (!busy && go[0]) begin
      {offering, job_grid, is_request, payload} <= {1'b1, jobs[sent]};
      sent <= sent + 1;
    end
    if (m_axis_anchors_tvalid && m_axis_anchors_tready) begin
      if (m_axis_anchors_tdata !== expected[received])
        $fatal(1, "FAIL: anchor %0d is %h, not %h", received, m_axis_anchors_tdata,
               expected[received]);
      received <= received + 1;
    end
  end
{% endblock %}
"""

PAYLOAD_BITS = max(ANCHOR_RANGE.size, TABLE_ROW.size)
RUN_LENGTH = 60
LOOK_UP_CYCLES = 40


def anchors_bench(target: Target) -> Bench:
    """Of each case: its first anchors, its last, and one that is looked up."""
    rng = random.Random(DEFAULT_SEED)
    names, jobs, expected = [], [], []
    for case in cases_of("anchors", target, DEFAULT_SEED):
        (op,) = case.graph.ops
        assert isinstance(op, Anchors)
        names.append(case.name)
        grid = pack(GRID, _grid(op)) << PAYLOAD_BITS + 1
        for index, (x, y) in enumerate(op.halves.tolist()):
            jobs.append(grid | pack(TABLE_ROW, {"index": index, "halves": {"x": x, "y": y}}))
        corners = op.corners(op.golden()).tolist()
        run = min(RUN_LENGTH, len(corners))
        for first, count in ((0, run), (len(corners) - run, run), (rng.randrange(len(corners)), 1)):
            request = pack(ANCHOR_RANGE, {"first": first, "count": count})
            jobs.append(grid | 1 << PAYLOAD_BITS | request)
            for anchor in corners[first : first + count]:
                expected.append(pack(ANCHOR, dict(zip(ANCHOR.members, anchor, strict=True))))
    tables = {
        "jobs": Table(GRID.size + 1 + PAYLOAD_BITS, jobs),
        "expected": Table(ANCHOR.size, expected),
    }
    cycles = len(expected) + LOOK_UP_CYCLES * len(jobs)
    return Bench(
        ANCHORS, names, cycles, tables, {"grid_bits": GRID.size, "payload_bits": PAYLOAD_BITS}
    )


def _grid(op: Anchors) -> Fields:
    width, height = op.bounds or (0, 0)
    return {
        "shapes": len(op.halves),
        "row_length": len(op.halves) * op.columns,
        "stride_x": op.stride[0],
        "stride_y": op.stride[1],
        "origin": op.origin,
        "clamp": bool(op.bounds),
        "width": width,
        "height": height,
    }
