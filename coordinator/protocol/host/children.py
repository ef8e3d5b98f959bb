"""Child processes that never outlive their parent."""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import LIFELINE

_GRACE_S = 5.0
MAX_LOG_BYTES = 16 << 20


class Children:
    """Python modules, each with a log in `logs`.

    They are in a session of their own, so Ctrl-C reaches the parent alone, which stops them. If
    the parent is killed, the pipe on their stdin closes and they exit.
    """

    def __init__(self, logs: Path) -> None:
        self._logs = logs
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Children":
        self._logs.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._logs.mkdir(exist_ok=True)
        return self

    def __exit__(self, *_: object) -> None:
        # A second Ctrl-C must not cut the clean-up short.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        for process in self._running.values():
            process.terminate()
        give_up = time.monotonic() + _GRACE_S
        for process in self._running.values():
            try:
                process.wait(timeout=max(0.1, give_up - time.monotonic()))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            if process.stdin:
                process.stdin.close()
        signal.signal(signal.SIGINT, handler)

    def start(self, name: str, module: str, *arguments: object) -> int:
        """Its process id."""
        return self.start_program(name, [sys.executable, "-m", module, *arguments])

    def start_program(
        self, name: str, command: Sequence[object], variables: Mapping[str, str] | None = None
    ) -> int:
        """One that is not ours holds no lifeline, and so would outlive a SIGKILL of the parent."""
        with self._log(name).open("ab") as log:
            self._running[name] = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                # -m searches the working folder first, where a user may have a `models` too.
                cwd=self._logs,
                env=os.environ | {LIFELINE: "1", **(variables or {})},
                start_new_session=True,
            )
        return self._running[name].pid

    @property
    def busy(self) -> bool:
        """Whether any child is still running."""
        return any(process.poll() is None for process in self._running.values())

    def finish(self) -> None:
        """Wait for every child to do its work and exit."""
        for name, process in self._running.items():
            if process.wait():
                raise self._stopped(name)

    def check(self) -> None:
        """Raise if a child that should be running is not. A long log moves to NAME.old."""
        for name, process in self._running.items():
            if process.poll() is not None:
                raise self._stopped(name)
            # A log that was removed, or a full disk, is no reason to stop.
            with suppress(OSError):
                if (log := self._log(name)).stat().st_size > MAX_LOG_BYTES:
                    shutil.copyfile(log, log.with_suffix(".old"))
                    os.truncate(log, 0)

    def _stopped(self, name: str) -> MuteError:
        lines = self._log(name).read_text(errors="replace").strip().splitlines()
        last = lines[-1].removeprefix("Error: ") if lines else ""
        code = self._running[name].returncode
        return MuteError(f"{name} stopped (exit {code}): {last} Its log is {self._log(name)}.")

    def _log(self, name: str) -> Path:
        return self._logs / f"{name}.log"
