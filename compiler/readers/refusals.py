"""Listing what a model has that the core cannot run, briefly enough to read."""

from collections.abc import Mapping

from compiler.errors import UserError

MAX_PATHS = 2
MAX_REASONS = 12
MAX_PATH_LENGTH = 48


def refusal(complaints: Mapping[str, str]) -> UserError:
    """One line from each layer's reason, by its path. Those with one reason share an entry."""
    paths: dict[str, list[str]] = {}
    # Attention drags many other layers in, and is the one to name first.
    for path, reason in sorted(complaints.items(), key=lambda item: "attention" not in item[1]):
        paths.setdefault(reason, []).append(" ".join(path.split())[-MAX_PATH_LENGTH:])
    entries = [f"{brief(names, MAX_PATHS)} ({reason})" for reason, names in paths.items()]
    return UserError(f"unsupported layers: {brief(entries, MAX_REASONS, '; ')}")


def brief(items: list[str], most: int, separator: str = ", ") -> str:
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest
