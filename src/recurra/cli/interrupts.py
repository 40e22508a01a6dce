"""Make Ctrl-C end the process promptly, whatever it is doing."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

INTERRUPTED_STATUS = 130
_EXIT_TIMEOUT_SECONDS = 2.0


@contextmanager
def handle_interrupts() -> Iterator[None]:
    """Let Ctrl-C raise KeyboardInterrupt as usual, and force an exit after `_EXIT_TIMEOUT_SECONDS`.

    The compiler can swallow the exception, and Python waits
    at exit for a worker that is still compiling.
    """
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # The caller ignores it, as for a background job.
        return
    exit_timer = threading.Timer(_EXIT_TIMEOUT_SECONDS, os._exit, [INTERRUPTED_STATUS])
    exit_timer.daemon = True

    def handle_signal(*_: object) -> None:
        if exit_timer.ident is None:
            exit_timer.start()
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    except Exception as error:
        if exit_timer.ident is None:
            raise
        raise KeyboardInterrupt from error
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
