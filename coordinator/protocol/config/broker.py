"""The `broker` section of testbed.yaml. docs/security.md explains it."""

import ipaddress
from pathlib import Path
from typing import Any

from pydantic import Field, TypeAdapter, ValidationInfo, field_validator

from coordinator.protocol.config.fields import Section, UserPath


class Broker(Section):
    host: str = Field(min_length=1)
    allow_plaintext: bool = False
    tls: bool = Field(default=None, validate_default=True)
    port: int = Field(default=None, ge=1, le=65535, validate_default=True)
    certificates: UserPath = Path("certs")

    @field_validator("tls", mode="before")
    @classmethod
    def _no_silent_plaintext(cls, tls: Any, info: ValidationInfo) -> Any:
        host = info.data.get("host", "localhost")
        needed = not (info.data.get("allow_plaintext") or is_loopback(host))
        if needed and tls is not None and not TypeAdapter(bool).validate_python(tls):
            raise ValueError(
                f"traffic to {host} would be neither encrypted nor authenticated; "
                "set 'allow_plaintext: true' if you trust everyone on that network"
            )
        return needed if tls is None else tls

    @field_validator("port", mode="before")
    @classmethod
    def _usual_port(cls, port: Any, info: ValidationInfo) -> Any:
        usual = 8883 if info.data.get("tls") else 1883
        return usual if port is None else port


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
