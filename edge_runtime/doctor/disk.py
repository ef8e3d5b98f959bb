"""Room for the node's state, and the right to use it."""

import os
import shutil

from coordinator.protocol.config.model import GIB, MIB
from edge_runtime.doctor.findings import Finding, Patient, nearest_existing

LEAST_BYTES, COMFORTABLE_BYTES = 256 * MIB, 2 * GIB
FIX = "Give the state folder and all in it to the service user (`chown -R`), and run as that user."


def check(patient: Patient) -> Finding:
    folder = patient.folder
    existing = nearest_existing(folder)
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        fix = f"{FIX} Its file system must be writable, in the unit's sandbox too."
        return Finding("failed", f"This user cannot create files in {existing}.", fix)
    for path in folder.rglob("*"):
        # A running agent may remove a file meanwhile.
        if not os.access(path, os.R_OK | os.W_OK) and path.exists():
            return Finding("failed", f"This user cannot open {path}.", FIX)
    free = shutil.disk_usage(existing).free
    found, facts = f"{free / GIB:.1f} GiB is free for {folder}.", {"free_bytes": free}
    if free >= COMFORTABLE_BYTES:
        return Finding("ok", found, facts=facts)
    fix = f"Free at least {COMFORTABLE_BYTES // GIB} GiB, or move `state_dir` to a larger disk."
    return Finding("failed" if free < LEAST_BYTES else "warning", found, fix, facts)
