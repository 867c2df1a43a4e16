"""The error that users are meant to read."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class UserError(Exception):
    """A fault in the input or the machine. Commands print the message, with no traceback."""


def require_within(settings: object, low: float, high: float, *names: str) -> None:
    """Refuses any named setting that is outside the bounds, calling it by its flag. None passes."""
    for name in names:
        value = getattr(settings, name)
        if value is not None and not low <= value <= high:
            bounds = f"at least {low}" if high == float("inf") else f"from {low} to {high}"
            raise UserError(f"{name.replace('_', '-')} must be {bounds}, not {value}.")


def listed(names: Sequence[str], most: int = 5) -> str:
    """Joins the first few names, for a message."""
    return ", ".join(names[:most]) + (", ..." if len(names) > most else "")


@contextmanager
def reported() -> Iterator[None]:
    """Ends the process on a UserError, with its message and status 1."""
    try:
        yield
    except UserError as error:
        raise SystemExit(f"Error: {error}") from None
