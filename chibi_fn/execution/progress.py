"""Progress on stderr."""

import sys
from typing import Any

from tqdm.auto import tqdm


def progress_bar(label: str, total: int, *, done: int = 0, unit: str, show: bool) -> Any:
    """A bar with the time left, to use in a `with` block. In a log file it updates rarely."""
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        disable=not show,
        smoothing=0.05,
        mininterval=0.2 if sys.stderr.isatty() else 10,
    )


def note(text: str, *, show: bool) -> None:
    if show:
        tqdm.write(text, file=sys.stderr)
