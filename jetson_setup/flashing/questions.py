"""What the user is asked. All of it comes before the first step, so a flash can be left alone."""

import getpass
import os
import sys

from coordinator.protocol.config.setup import PASSWORD_VARIABLE
from coordinator.protocol.errors import MuteError

LICENCE = "NVIDIA's licence for Jetson Linux, which is linked from the page of the BSP's download"


def licence() -> None:
    _need_terminal(f"Flashing needs you to accept {LICENCE}. Read it, and add --accept-license.")
    if not _agrees(f"Do you accept {LICENCE}?"):
        raise MuteError("Flashing needs you to accept NVIDIA's licence.")


def password(user: str) -> str:
    # Taken out, so that no child process inherits it.
    if given := os.environ.pop(PASSWORD_VARIABLE, None):
        return given
    _need_terminal(f"There is no terminal to ask for a password. Set {PASSWORD_VARIABLE}.")
    try:
        typed = getpass.getpass(f"New password for {user} on the board: ")
        again = getpass.getpass("Again: ")
    except EOFError:
        raise MuteError(f"No password was given. Type one, or set {PASSWORD_VARIABLE}.") from None
    if typed != again:
        raise MuteError("The two passwords differ. Run the command again.")
    return typed


def erase(what: str) -> None:
    _need_terminal(f"Flashing erases {what}. There is no terminal to ask on, so add --yes.")
    if not _agrees(f"Erase {what}?"):
        raise MuteError("You did not agree to erase the board.")


def _need_terminal(otherwise: str) -> None:
    if not sys.stdin.isatty():
        raise MuteError(otherwise)


def _agrees(question: str) -> bool:
    """Not typer's, which turns Ctrl-C into exit status 1 and writes to stdout."""
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
