"""Expected failures, and how command lines report them."""

import argparse
import sys
from collections.abc import Callable, Sequence


class UserError(Exception):
    """Bad input or a missing tool. The message is one line and names the cause."""


class HardwareError(Exception):
    """The hardware differs from golden, or faulted.

    It is no ``UserError``, so that a caller who skips bad inputs does not skip it.
    """


def first_line(error: Exception) -> str:
    """Enough of a library's message to stand in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def exit_status(command: Callable[[], int]) -> int:
    """Run a command line's body, turning expected failures into one line on standard error."""
    try:
        return command()
    except (UserError, HardwareError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def run_command(
    name: str,
    add_arguments: Callable[[argparse.ArgumentParser], None],
    run: Callable[[argparse.Namespace], int],
    argv: Sequence[str] | None,
) -> int:
    """Run one of ``fpga-rcnn``'s commands as ``python -m NAME``."""
    parser = argparse.ArgumentParser(prog=f"python -m {name}", description=run.__doc__)
    add_arguments(parser)
    return exit_status(lambda: run(parser.parse_args(argv)))
