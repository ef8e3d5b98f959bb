"""Running steps as root, with a log."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host.commandline import say
from jetson_setup.flashing import failures, host, worker
from jetson_setup.flashing.steps import Step

_LINES_KEPT = 1000


class Runner:
    """Closing it ends every process that a step started."""

    def __init__(self, log: TextIO) -> None:
        self._log = log
        self._step = Step("Becoming root", Path("/"), ())
        self._worker = subprocess.Popen(
            [*host.sudo(), sys.executable, "-I", worker.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        )
        assert self._worker.stdin and self._worker.stdout
        self._commands, self._output = self._worker.stdin, self._worker.stdout

    def wait_for_root(self) -> None:
        if self._follow()[0] is None:
            raise MuteError("sudo did not give root. Flash as a user who may use it, or as root.")

    def run(self, *steps: Step) -> list[str]:
        """The last lines that the last step printed."""
        lines: list[str] = []
        for step in steps:
            say(f"{step.doing}...")
            self._step = step
            print(f"{step.folder}$ {step}", file=self._log)
            order = {"command": step.command, "folder": str(step.folder), "stdin": step.stdin}
            print(json.dumps(order), file=self._commands, flush=True)
            status, lines = self._follow()
            if status != 0:
                how = "was killed" if status is None else f"failed with status {status}"
                raise MuteError(f"{step.doing} {how}. {failures.explain(lines)}")
        return lines

    def close(self) -> None:
        """A second Ctrl-C does not cut this short."""
        stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        handlers = {number: signal.signal(number, signal.SIG_IGN) for number in stops}
        try:
            with contextlib.suppress(BrokenPipeError):
                self._commands.close()
            with self._output:
                for line in self._output:
                    with contextlib.suppress(OSError):
                        self._log.write(self._step.hide(line))
            self._worker.wait()
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)

    def _follow(self) -> tuple[int | None, list[str]]:
        lines: deque[str] = deque(maxlen=_LINES_KEPT)
        for line in self._output:
            text, done, status = self._step.hide(line).partition(worker.DONE)
            if text := text.rstrip():
                lines.append(text)
                print(text, file=self._log)
            if done:
                return int(status), list(lines)
        return None, list(lines)


@contextlib.contextmanager
def as_root(log_file: Path) -> Iterator[Runner]:
    descriptor = os.open(log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    with (
        os.fdopen(descriptor, "w", 1, "utf-8", "replace") as log,
        contextlib.closing(Runner(log)) as runner,
    ):
        runner.wait_for_root()
        yield runner
