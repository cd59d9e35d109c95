"""The `spillring` command, also run by `python -m spillring`."""

import signal
import sys

from . import _native


def main() -> int:
    # The command handles Ctrl-C itself, and would otherwise also call Python's handler.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(["spillring", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
