"""Starts the `loglin` command. It imports nothing slow until Ctrl-C can be caught."""

import signal
import sys
import threading
from collections.abc import Sequence


def main() -> None:
    interrupts = []

    def interrupt(*_: object) -> None:
        interrupts.append(True)
        raise KeyboardInterrupt

    def interrupt_again(ignored: "sys.UnraisableHookArgs") -> None:
        """Raises Ctrl-C again if Python dropped it in a callback, such as JAX's for the GC."""
        if ignored.exc_type is not KeyboardInterrupt:
            return sys.__unraisablehook__(ignored)
        threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()

    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, interrupt)
        sys.unraisablehook = interrupt_again
    try:
        from .process import prepare_process, use_utf8

        prepare_process()
        use_utf8()
        status = run(sys.argv[1:])
    except BaseException:  # an import that is interrupted may raise an error of its own
        if not interrupts:
            raise
        print("loglin: Interrupted.", file=sys.stderr)
        status = 130
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's own tidying up would give a traceback
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    from . import dispatch

    return dispatch.run(arguments)


if __name__ == "__main__":
    main()
