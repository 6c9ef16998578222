"""Ends the process on Ctrl-C, SIGTERM or a hang-up, and leaves nothing unfinished.

The handler tidies up and exits by itself, because raising is not reliable. It may run inside
a callback of the garbage collector, where JAX keeps one, or inside a finaliser. Python prints
an exception from there and carries on.
"""

import contextlib
import os
import signal
import sys
from collections.abc import Callable, Iterator

INTERRUPTED = 128 + signal.SIGINT  # As a shell reports a death by signal.

_ENDINGS = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGINT", "SIGTERM")]
_steps: list[Callable[[], object]] = []
_handled: list[signal.Signals] = []


def take_over(on_interrupt: Callable[[], object]) -> None:
    """Handles the signals from now on, except those that the parent, such as nohup, ignores."""

    def end(number: int, _: object) -> None:
        for other in _handled:
            signal.signal(other, lambda *_: None)
        with contextlib.ExitStack() as stack:  # Runs all, last first, whichever of them fails.
            stack.callback(os._exit, 128 + number)
            if number == signal.SIGINT:
                stack.callback(on_interrupt)
            stack.callback(_flush)
            for step in _steps:
                stack.callback(step)

    _handled[:] = [number for number in _ENDINGS if signal.getsignal(number) != signal.SIG_IGN]
    for number in _handled:
        signal.signal(number, end)


def _flush() -> None:
    for number in _handled:  # The files are gone. If a pipe is full, a second signal kills.
        signal.signal(number, signal.SIG_DFL)
    sys.stdout.flush()
    sys.stderr.flush()


@contextlib.contextmanager
def tidying(step: Callable[[], object]) -> Iterator[None]:
    """Runs `step` when the block ends, or a signal ends the process. It may run twice."""
    _steps.append(step)
    with contextlib.ExitStack() as stack:
        stack.callback(_steps.remove, step)
        stack.callback(step)
        yield


@contextlib.contextmanager
def held() -> Iterator[None]:
    """Makes a signal wait for the end of a short block that must not be left half done."""
    waiting: list[int] = []
    handlers = {
        number: signal.signal(number, lambda n, _: waiting.append(n)) for number in _handled
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if waiting:
            signal.raise_signal(waiting[0])
