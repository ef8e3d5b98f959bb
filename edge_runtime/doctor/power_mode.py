"""The board's power mode, read back: one that needs a reboot can fail to take, in silence."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from coordinator.protocol.errors import MuteError
from coordinator.protocol.host import jetson
from edge_runtime.doctor.findings import Finding, Patient, described, output_of

FIX = "Check that `sudo nvpmodel -q` names a mode. The package nvidia-l4t-nvpmodel provides it."


def check(patient: Patient) -> Finding:
    entry = patient.entry
    if entry.board is None:
        return Finding("skipped", "The node has no `board`.")
    try:
        mode = _present_mode()
    except MuteError as error:
        return Finding("failed" if entry.power_mode else "warning", described(error), FIX)
    facts = {"mode": mode}
    if entry.power_mode is None:
        return Finding("ok", f"The mode is {mode}, and the config asks for none.", facts=facts)
    wanted = jetson.mode_name(entry.power_mode)
    if mode == wanted:
        return Finding("ok", f"The mode is {mode}.", facts=facts)
    found = f"The mode is {mode}, and the config asks for {wanted}."
    return Finding("failed", found, _how_to_set(wanted), facts)


def _present_mode() -> str:
    # An ordinary user's PATH may lack sbin.
    program = shutil.which("nvpmodel", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
    printed = output_of(program or "nvpmodel", "-q")
    if mode := jetson.power_mode(printed):
        return mode
    raise MuteError(f"`nvpmodel -q` names no mode: {printed}")


def _how_to_set(wanted: str) -> str:
    modes = {}
    with suppress(OSError):
        modes = jetson.power_modes(Path(jetson.POWER_MODES_FILE).read_text(errors="replace"))
    if modes and wanted not in modes:
        return f"Set `power_mode` to a mode of this board: {', '.join(modes)}."
    return f"Run `sudo nvpmodel -m {modes.get(wanted, 'ID')}`, and reboot if it asks."
