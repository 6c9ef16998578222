"""Starts the command. It stands outside the package, whose import of JAX takes seconds."""

import signal


def run() -> int:
    # Until the command has its own handling, Ctrl-C ends it without a traceback.
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    from jax_ascend_ops import _cli

    return _cli.run()
