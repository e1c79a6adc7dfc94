"""``fpga-rcnn verilog``: check modules, then write them as Verilog for other toolchains."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from boards.export.modules import BENCH_FOLDER, module_files, modules_of
from boards.registry import TARGETS
from compiler.errors import UserError, run_command
from compiler.files import write_atomically
from rtl.config import DEFAULT_TARGET, Target
from sim.check import MODULES, require_pass


def export(modules: Sequence[str], target: Target, folder: Path) -> None:
    """Write ``modules``, or all that the board has. Nothing is written if a check fails."""
    available = modules_of(target)
    modules = list(dict.fromkeys(modules or available))
    for module in modules:
        if module not in available:
            raise UserError(
                f"{target.name} has no module {module!r}; it has {', '.join(available)}"
            )
    if folder.exists() and not folder.is_dir():
        raise UserError(f"{folder} is a file, not a folder")
    # The core holds every other module, so it is only as right as they are.
    require_pass(target, available if "core" in modules else modules)
    files = {
        path: text for module in modules for path, text in module_files(module, target).items()
    }
    for path, text in files.items():
        write_atomically(folder / path, text.encode())
        if Path(path).parent.name != BENCH_FOLDER:
            print(f"wrote {folder / path}")
    print(f"wrote a test bench for each module to {folder / BENCH_FOLDER}")


def run(args: argparse.Namespace) -> int:
    """Check modules against golden, then write each as DIR/rcnn_MODULE.v."""
    export(args.modules, TARGETS[args.board], args.out or Path("build", args.board, "verilog"))
    return 0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "modules", nargs="*", metavar="MODULE", help=f"{', '.join(MODULES)} (default: all)"
    )
    parser.add_argument(
        "--board",
        choices=TARGETS,
        default=DEFAULT_TARGET,
        help="whose core to write (default: %(default)s)",
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="default: build/BOARD/verilog")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("boards.verilog", add_arguments, run, argv)


if __name__ == "__main__":
    sys.exit(main())
