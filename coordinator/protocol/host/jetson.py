"""JetPack's releases, and how a board says which one it runs and in which power mode."""

import re
from typing import NamedTuple

RELEASE_FILE = "/etc/nv_tegra_release"
MODEL_FILE = "/sys/firmware/devicetree/base/model"
POWER_MODES_FILE = "/etc/nvpmodel.conf"
_ORINS = ("orin-nano", "orin-nx", "agx-orin")


class JetPack(NamedTuple):
    l4t: tuple[str, ...]
    """The releases of Jetson Linux that it comes with, as major.minor."""
    boards: tuple[str, ...]


JETPACKS = {
    "6.2": JetPack(("36.4", "36.5"), _ORINS),
    "7.0": JetPack(("38.2",), ("agx-thor",)),
    "7.1": JetPack(("38.4",), ("agx-thor",)),
    "7.2": JetPack(("39.2",), (*_ORINS, "agx-thor")),
}


def jetpack_series(written: str) -> str | None:
    """The key in `JETPACKS` of a version such as `6.2.1`, or None if it is not supported."""
    series = ".".join([*written.strip().split("."), "0"][:2])
    return series if series in JETPACKS else None


def l4t_version(release_file: str) -> str | None:
    """`36.4.3`, from `# R36 (release), REVISION: 4.3, ...`."""
    match = re.search(r"R(\d+) \(release\), REVISION: (\d+(?:\.\d+)*)", release_file)
    return f"{match[1]}.{match[2]}" if match else None


def jetpack_of(l4t: str) -> str | None:
    if l4t in ("36.4", "36.4.0"):
        return None  # JetPack 6.1
    release = ".".join(l4t.split(".")[:2])
    return next((name for name, each in JETPACKS.items() if release in each.l4t), None)


def board_of(model_file: str) -> str | None:
    """From the device tree's text, such as `NVIDIA Jetson Orin NX Engineering Reference ...`."""
    words = "-".join(re.findall(r"[a-z]+", model_file.lower()))
    if "thor" in words.split("-"):
        return "agx-thor"
    return next((board for board in _ORINS if board in words), None)


def power_modes(conf: str) -> dict[str, int]:
    """Each mode's id by its name, in capitals. Ids differ from board to board."""
    found = re.findall(r"(?m)^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=(\S+?)\s*>", conf)
    return {name.upper(): int(id) for id, name in found}


def power_mode(query: str) -> str | None:
    """The name that `nvpmodel -q` printed, in capitals."""
    match = re.search(r"NV Power Mode: *(\S+)", query)
    return match[1].upper() if match else None


def mode_name(written: str) -> str:
    """`15 w` and `maxn super`, as nvpmodel writes them."""
    return re.sub(r"(?<=\d)_(?=W)", "", "_".join(written.upper().split()))
