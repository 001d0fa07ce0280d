"""Starts the shardcoll command, which is a C program beside the library."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def main() -> NoReturn:
    if sys.argv[1:2] == ["run"]:
        sys.exit("shardcoll: `run` needs the plugin, which comes with `make install` and not pip")
    program = Path(__file__).parent / "lib" / "shardcoll"
    # Python ignores these, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        os.execv(program, ["shardcoll", *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"shardcoll: cannot run {program}: {error.strerror}. Install the package with pip")


if __name__ == "__main__":
    main()
