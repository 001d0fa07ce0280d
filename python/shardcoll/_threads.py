"""Starts the package's own background threads."""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path


def start(name: str, body: Callable[[], None]) -> None:
    """Reports leave out the stack of a thread whose name, to the kernel, starts with "shc-"."""

    def run() -> None:
        with contextlib.suppress(OSError):
            Path("/proc/thread-self/comm").write_text(f"shc-{name}")
        body()

    threading.Thread(target=run, name=f"shc-{name}", daemon=True).start()
