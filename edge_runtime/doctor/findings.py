"""What a check is given, and what it gives back."""

import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from coordinator.protocol.config.model import Runtime
from coordinator.protocol.config.testbed import Node, Testbed
from coordinator.protocol.errors import MuteError
from models.errors import ModelError

Status = Literal["ok", "warning", "failed", "skipped"]
PROGRAM_PATIENCE_S = 15.0


@dataclass(frozen=True)
class Patient:
    """The node under examination. `config` is an absolute path."""

    testbed: Testbed
    name: str
    config: Path

    @property
    def entry(self) -> Node:
        return self.testbed.node(self.name)

    @property
    def runtime(self) -> Runtime:
        return self.testbed.runtime(self.name)

    @property
    def folder(self) -> Path:
        return self.testbed.node_dir(self.name)


@dataclass(frozen=True)
class Finding:
    status: Status
    found: str
    fix: str | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    """For the acceptance report, which is sent to strangers: no names, paths or error texts."""


def combined(findings: Sequence[Finding], facts: Mapping[str, Any]) -> Finding:
    """The worst status, with all that was found and every fix."""
    status = max((each.status for each in findings), key=("ok", "warning", "failed").index)
    fixes = dict.fromkeys(each.fix for each in findings if each.fix)
    return Finding(status, " ".join(e.found for e in findings), " ".join(fixes) or None, facts)


def attempt(check: Callable[[Patient], Finding], patient: Patient, fix: str) -> Finding:
    """An error is a failed check, with `fix`."""
    try:
        return check(patient)
    except Exception as error:
        return Finding("failed", described(error), fix, {"error": type(error).__name__})


def described(error: Exception) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    explained = isinstance(error, (MuteError, ModelError))
    return f"{text}." if explained else f"{type(error).__name__}: {text}."


def output_of(*command: str) -> str:
    """What a program printed. Raises `MuteError` if it is missing, fails or hangs."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=PROGRAM_PATIENCE_S,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise MuteError(f"{command[0]} did not run: {error}") from error
    if done.returncode:
        raise MuteError(f"{command[0]} exited with {done.returncode}: {done.stderr or done.stdout}")
    return done.stdout


def nearest_existing(path: Path) -> Path:
    return next(each for each in (path, *path.parents) if each.exists())
