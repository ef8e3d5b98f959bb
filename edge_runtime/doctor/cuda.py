"""A real kernel. A torch built for another GPU imports and finds the device, and fails here."""

from edge_runtime.doctor.findings import Finding, Patient, attempt

SIDE = 256
FIX = (
    "Install the torch that was built for this GPU and its JetPack, as `mute-setup provision` "
    "does. The user needs the groups video and render, and the unit must not hide /dev."
)


def check(patient: Patient) -> Finding:
    finding = attempt(_kernel, patient, FIX)
    if finding.status == "ok" or patient.runtime.device == "cuda":
        return finding
    found = f"{finding.found} This node's model runs on the CPU."
    if patient.entry.board:
        return Finding("warning", found, FIX, finding.facts)
    return Finding("skipped", found)


def multiplies_correctly(device: str) -> bool:
    """Small whole numbers multiply exactly in any order, and in TF32 too."""
    import torch

    rng = torch.Generator().manual_seed(0)
    left, right = torch.randint(-8, 9, (2, SIDE, SIDE), generator=rng)
    # The product is cuBLAS's kernel. The sum is one of torch's own, compiled for each GPU.
    result = left.float().to(device) @ right.float().to(device) + 1
    return torch.equal(result.cpu(), (left @ right + 1).float())


def _kernel(_: Patient) -> Finding:
    import torch

    if not torch.cuda.is_available():
        why = "sees no GPU" if torch.version.cuda else "was built without CUDA"
        return Finding("failed", f"torch {torch.__version__} {why}.", FIX)
    gpu, (major, minor) = torch.cuda.get_device_name(), torch.cuda.get_device_capability()
    facts = {"gpu": gpu, "capability": f"{major}.{minor}", "cuda": torch.version.cuda}
    where = f"{gpu} (sm_{major}{minor}, CUDA {torch.version.cuda})"
    if not multiplies_correctly("cuda"):
        return Finding("failed", f"A matrix product on {where} came out wrong.", FIX, facts)
    return Finding("ok", f"A matrix product on {where} equals the CPU's.", facts=facts)
