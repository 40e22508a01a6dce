"""Report the progress of slow steps on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_INITIAL_DELAY_SECONDS = 1.5
_TERMINAL_INTERVAL_SECONDS = 0.2
_FILE_INTERVAL_SECONDS = 10.0


@contextmanager
def track_progress(label: str, total: float, enabled: bool | None) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1, note="")`, which prints the progress towards `total` after an initial delay.

    A terminal gets one line that is overwritten; a file gets a new line every few seconds.
    `enabled=None` reports only on a terminal or in a notebook.
    """
    is_interactive = sys.stderr is not None and (sys.stderr.isatty() or "ipykernel" in sys.modules)
    start_time = time.monotonic()
    next_report_time, completed, line_width = start_time + _INITIAL_DELAY_SECONDS, 0.0, 0

    def advance_progress(amount: float = 1, note: str = "") -> None:
        nonlocal next_report_time, completed, line_width
        completed, now = completed + amount, time.monotonic()
        is_enabled = is_interactive if enabled is None else enabled
        if not is_enabled or now < next_report_time or not 0 < completed < total:
            return
        remaining = timedelta(seconds=round((now - start_time) * (total - completed) / completed))
        line = f"{label}: {completed / total:.0%}, {remaining} left {note}".rstrip()
        text = "\r" + line.ljust(line_width) if is_interactive else line + "\n"
        print(text, end="", file=sys.stderr, flush=True)
        next_report_time = now + (_TERMINAL_INTERVAL_SECONDS if is_interactive else _FILE_INTERVAL_SECONDS)
        line_width = max(line_width, len(line))

    try:
        yield advance_progress
    finally:
        if is_interactive and line_width:
            print("\r" + " " * line_width + "\r", end="", file=sys.stderr, flush=True)
