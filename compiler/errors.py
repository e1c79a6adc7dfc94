"""Failures that are the user's to fix, and how command lines report them."""

import sys
from collections.abc import Callable


class UserError(Exception):
    """Bad input, a missing tool or a failed check. The message is one line and names the cause."""


def exit_status(command: Callable[[], int]) -> int:
    """Run a command line's body, turning expected failures into one line on standard error."""
    try:
        return command()
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130
