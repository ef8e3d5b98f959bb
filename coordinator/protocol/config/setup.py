"""The `setup` section of testbed.yaml, which only `mute-setup` reads. See docs/jetson.md."""

from pydantic import Field

from coordinator.protocol.config.fields import Section, UserPath

PASSWORD_VARIABLE = "MUTE_SETUP_PASSWORD"
"""Holds the password that flashing gives the login, and that provisioning gives sudo."""


class Setup(Section):
    user: str = Field(default="jetson", min_length=1)
    """The login that flashing creates on a board, and that provisioning uses."""
    coordinator_user: str | None = None
    """The login on the broker's host. None leaves it to ~/.ssh/config."""
    ssh_key: UserPath | None = None
    """A private key, with its `.pub` beside it. None tries the usual ones in ~/.ssh."""
    ssh_port: int | None = Field(default=None, ge=1, le=65535)
    wheels: UserPath | None = None
    wheel_index: str | None = None
    time_server: str | None = Field(default=None, pattern=r"^[\w.:-]+$")
    requirements: tuple[str, ...] = ()
    files: tuple[UserPath, ...] = ()
