"""Modules that load on first use, so that `mute --help` waits for none of them."""

import importlib
from typing import Any


class Lazy:
    def __init__(self, name: str) -> None:
        self._name = f"coordinator.{name}"

    def __getattr__(self, attribute: str) -> Any:
        return getattr(importlib.import_module(self._name), attribute)
