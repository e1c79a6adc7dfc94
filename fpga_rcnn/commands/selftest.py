"""``fpga-rcnn selftest``: a board's memory, each engine against golden, and what is plugged in."""

import argparse
from collections.abc import Iterator
from itertools import islice

from boards.registry import find_target, identified_as
from compiler.errors import HardwareError, UserError
from fpga_rcnn.driver import memory_test, parts_test
from fpga_rcnn.driver.board import Board
from rtl.config import Target
from sim.check import DEFAULT_SEED, MODULES, cases_of, run_case

CASES_PER_MODULE = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "port", metavar="PORT", help="the board's serial port, or udp://ADDRESS:PORT"
    )
    parser.add_argument(
        "--all-memory", action="store_true", help="test every byte, which takes two minutes"
    )


def run(args: argparse.Namespace) -> int:
    board = Board(args.port, report_times=False)
    name, _, memory_bytes, clock_hz = board.identity
    print(f"{name} on {args.port}: {clock_hz / 1e6:.4g} MHz, {memory_bytes >> 20} MB")
    target = find_target(identified_as(name))
    with board.watch() as connection:
        print(f"{'memory window':<16}{memory_test.describe_window(connection)}")
    failed = []
    for test, failure in _results(board, target, all_memory=args.all_memory):
        print(f"{test:<16}{f'FAILED: {failure}' if failure else 'ok'}", flush=True)
        if failure:
            failed.append(test)
    with board.connect() as connection:
        for part, found in parts_test.parts(connection):
            print(f"{part:<16}{found}", flush=True)
    if failed:
        raise HardwareError(f"the self-test failed: {', '.join(failed)}")
    return 0


def _results(board: Board, target: Target, *, all_memory: bool) -> Iterator[tuple[str, str | None]]:
    with board.connect() as connection:
        connection.require(target)
        if connection.report().has_search:
            yield "memory margin", memory_test.margin(connection)
        yield "data lines", memory_test.data_lines(connection)
        yield "address lines", memory_test.address_lines(connection)
        yield "memory", memory_test.random_data(connection, everywhere=all_memory)
    for module in MODULES:
        # A small core leaves some modules out, and they have no cases.
        cases = list(islice(cases_of(module, target, DEFAULT_SEED), CASES_PER_MODULE))
        try:
            for case in cases:
                run_case(case, target, board)
        except (UserError, HardwareError) as error:
            yield module, f"case {case.name!r}: {error}"
        else:
            if cases:
                yield module, None
