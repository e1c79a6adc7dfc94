"""``python -m sim.check``: each hardware module against golden, with random stalls."""

import argparse
import random
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from compiler.errors import HardwareError, UserError, run_command
from compiler.graph import Shape
from compiler.job import Machine
from compiler.program import assemble
from rtl.config import DEFAULT_TARGET, TARGETS, Target
from sim.cases import Case, anchors, boxes, core, depthwise, pointwise, pool, table
from sim.machine import Simulator

MODULES = {
    "depthwise": depthwise,
    "pointwise": pointwise,
    "anchors": anchors,
    "roi_pool": pool,
    "nms": boxes,
    "table": table,
    "core": core,
}
"""Each module's cases, by the name that command lines and Verilog files give it."""
DEFAULT_SEED = 1


@dataclass
class Verdict:
    module: str
    cases: int = 0
    values: int = 0
    cycles: int = 0
    seconds: float = 0
    failure: str | None = None


def cases_of(module: str, target: Target, seed: int) -> Iterator[Case]:
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(seed)
        yield from MODULES[module].cases(random.Random(seed), target.core)


def run_case(case: Case, target: Target, machine: Machine) -> tuple[int, int]:
    """The values compared and the cycles taken. A difference from golden is a ``HardwareError``."""
    shapes = {name: Shape(*value.shape) for name, value in case.inputs.items()}
    results, counters = assemble(case.graph, shapes, target).run(machine, case.inputs)
    case.graph.verify(case.inputs, results)
    return sum(result.numel() for result in results.values()), counters.cycles


def check(
    module: str, target: Target, seed: int = DEFAULT_SEED, vcd: Path | None = None
) -> Verdict:
    """Run a module's cases up to the first that fails. ``vcd`` gets the last one's waveform."""
    verdict = Verdict(module)
    machine = Simulator(target, seed)
    started = time.monotonic()
    case = None
    for case in cases_of(module, target, seed):
        try:
            values, cycles = run_case(case, target, machine)
        except (UserError, HardwareError) as error:
            verdict.failure = f"{module}, case {case.name!r}, seed {seed}: {error}"
            break
        verdict.cases += 1
        verdict.values += values
        verdict.cycles += cycles
    verdict.seconds = time.monotonic() - started
    if vcd and case:
        _record(case, target, seed, vcd)
    return verdict


def _record(case: Case, target: Target, seed: int, vcd: Path) -> None:
    vcd.write_text("")
    machine = Simulator(target, seed, vcd=vcd)
    with suppress(UserError, HardwareError):  # The verdict already holds it.
        run_case(case, target, machine)
    machine.close()
    print(f"wrote the waveform of case {case.name!r} to {vcd}", file=sys.stderr)


def require_pass(
    target: Target,
    modules: Iterable[str] = MODULES,
    seed: int = DEFAULT_SEED,
    vcd: Path | None = None,
) -> None:
    """Print a table of checks, and raise at the end if any failed."""
    print(f"{'module':<10}{'cases':>6}{'values':>11}{'cycles':>11}{'seconds':>9}  result")
    failures: list[str] = []
    for module in modules:
        verdict = check(module, target, seed, None if failures else vcd)
        result = "FAILED" if verdict.failure else "equals golden" if verdict.cases else "not built"
        print(
            f"{module:<10}{verdict.cases:>6}{verdict.values:>11,}{verdict.cycles:>11,}"
            f"{verdict.seconds:>9.1f}  {result}",
            flush=True,
        )
        if verdict.failure:
            failures.append(verdict.failure)
    if failures:
        raise HardwareError("check failed: " + "; ".join(failures))


def add_arguments(parser: argparse.ArgumentParser, targets: Mapping[str, Target] = TARGETS) -> None:
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=", ".join(MODULES))
    parser.add_argument("--board", choices=targets, default=DEFAULT_TARGET)
    parser.add_argument("--seed", type=int, default=DEFAULT_SEED)
    parser.add_argument(
        "--vcd",
        nargs="?",
        const="check.vcd",
        type=Path,
        metavar="FILE",
        help="write the waveform of the first failing case, or else of the last",
    )


def run(args: argparse.Namespace, targets: Mapping[str, Target] = TARGETS) -> int:
    """Check each hardware module against golden, with random stalls."""
    for module in set(args.modules) - set(MODULES):
        raise UserError(f"no module {module!r}; there are {', '.join(MODULES)}")
    if args.seed < 0:
        raise UserError("--seed must not be negative")
    require_pass(targets[args.board], args.modules or MODULES, args.seed, args.vcd)
    return 0


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("sim.check", add_arguments, run, argv)


if __name__ == "__main__":
    sys.exit(main())
