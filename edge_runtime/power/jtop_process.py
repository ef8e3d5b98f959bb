"""Supervising the process that talks to jtop."""

import json
import os
import select
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from edge_runtime.power.readings import NoReading, Reading, hottest, total_watts

READER = (sys.executable, "-m", "edge_runtime.power.jtop_reader")
SILENCE_S = 20.0
"""A reader that prints nothing for this long, and for five sample periods, is replaced."""
MAX_RETRY_S = 60.0
"""Starting a reader costs CPU time, so retries slow down to this."""


class JtopProcess:
    """For one thread. The reader is started, and restarted, by `read`."""

    def __init__(self, board: str, period_s: float, folder: Path) -> None:
        self._board, self._period_s, self._folder = board, period_s, folder
        self._process: subprocess.Popen[bytes] | None = None
        self._unread = b""
        self._heard = self._retry_at = 0.0
        self._retry_s = period_s
        self._trouble = "no sample yet"

    def read(self, timeout_s: float) -> Reading:
        """The next sample, as soon as it comes. Raises `NoReading`, at the latest on timeout."""
        give_up = time.monotonic() + timeout_s
        if self._process is None and time.monotonic() >= self._retry_at:
            self._start()
        while self._process and self._process.stdout:
            pipe = self._process.stdout.fileno()
            if not select.select([pipe], [], [], max(0.0, give_up - time.monotonic()))[0]:
                if time.monotonic() - self._heard > max(SILENCE_S, 5 * self._period_s):
                    self._give_up()
                break
            if not (received := os.read(pipe, 1 << 16)):
                self._give_up()
            elif reading := self._newest(received):
                return reading
        raise NoReading(self._trouble)

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()
            self._process = None

    def _start(self) -> None:
        self._unread, self._heard = b"", time.monotonic()
        try:
            self._process = subprocess.Popen(
                [*READER, str(self._period_s)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                # -m searches the working folder first, where a user may have a `jtop` too.
                cwd=self._folder,
                start_new_session=True,
            )
        except OSError as error:
            self._trouble = f"its reader did not start: {error}"
            self._give_up()

    def _give_up(self) -> None:
        self.close()
        self._retry_at = time.monotonic() + self._retry_s
        self._retry_s = min(2 * self._retry_s, MAX_RETRY_S)

    def _newest(self, received: bytes) -> Reading | None:
        *lines, self._unread = (self._unread + received).split(b"\n")
        for line in reversed(lines):
            # Libraries under jtop may print lines of their own.
            with suppress(ValueError, KeyError, TypeError):
                message = json.loads(line)
                if "error" in message:
                    self._trouble = message["error"]
                    return None
                rails_w, zones_c = message["rails_w"], message["zones_c"]
                self._heard, self._retry_s = time.monotonic(), self._period_s
                self._trouble = "its samples stopped"
                return Reading("jtop", total_watts(self._board, rails_w), hottest(zones_c))
        return None
