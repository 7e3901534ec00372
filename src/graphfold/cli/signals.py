"""How the `graphfold` process takes signals, so that its exit status tells what is on disk."""

import os
import signal
import sys
from typing import Any

from graphfold.cli import console

_INTERRUPTS = ("SIGINT", "SIGTERM", "SIGHUP")
_may_interrupt = True
_callbacks: list[Any] = []  # C holds no reference to them.


def install() -> None:
    for number in signal.Signals:
        # One that is ignored, as under nohup, stays so.
        if number.name in _INTERRUPTS and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)
    if os.name == "posix":
        _catch_bus_errors()


def ignore_interrupts() -> None:
    """For when the outputs are there to stay, and status 130 would deny it."""
    global _may_interrupt
    _may_interrupt = False


def _interrupt(*_: object) -> None:
    """A second interrupt must not cut short the tidying after the first."""
    if _may_interrupt and not isinstance(sys.exception(), KeyboardInterrupt):
        raise KeyboardInterrupt


def _catch_bus_errors() -> None:
    """Reading a mapped file that has been cut short raises SIGBUS.

    A handler of the `signal` module would run only after the read, which never ends.
    """
    import ctypes

    _callbacks.append(ctypes.CFUNCTYPE(None, ctypes.c_int)(_exit_for_lost_input))
    ctypes.CDLL(None).signal(signal.SIGBUS, _callbacks[-1])


def _exit_for_lost_input(_: int) -> None:
    try:
        from graphfold.formats import writer

        console.tell(
            "graphfold: error: an input file changed, or its disk failed, while graphfold was "
            "using it. Run again once nothing writes to it."
        )
        writer.abandon()
    finally:
        os._exit(1)
