"""A request's receipt: what was measured, who confirmed, and what is not promised."""

from typing import Any

from coordinator.ledger import Ledger
from coordinator.protocol.messages import Compliance
from coordinator.requests import Measurement, Request

Document = dict[str, Any]

FORMAT = 1
NOT_PROMISED = (
    "Erasure is measured, not exact: the figures cover the behaviour that was probed.",
    "Nothing is deleted from the frozen backbone.",
    "Users' own copies, such as imported files and backups, are out of reach.",
    "Flash storage may keep freed blocks through wear levelling.",
)


def receipt(ledger: Ledger, request: Request) -> Document:
    """A figure that has not been measured, or is undefined, is null."""
    uplink, adapter_bytes = ledger.charged(request.id), ledger.files.adapter_bytes()
    before, after, irr = request.before, request.after, request.irr
    efforts = [done.effort for done in request.compliance.values()]
    joules = [effort.joules for effort in efforts if effort.joules is not None]
    return {
        "format": FORMAT,
        "request": request.id,
        "operator": request.operator,
        "granularity": request.selection.granularity,
        "targets": list(request.selection.targets),
        "method": request.method,
        "state": request.state,
        "stage": request.stage,
        "reasons": request.reasons,
        "round": request.round,
        "versions": {
            "shaped_from": request.shaped_from,
            "before": request.version if request.version >= 0 else None,
            "erased": request.erased_version,
            "after": request.audited_version,
        },
        "sr": {"before": before.sr, "after": after.sr},
        "fsr": {
            "before": before.fsr.rate,
            "after": after.fsr.rate,
            "floor": request.floor.fsr.rate,
        },
        "bli": {"before": bli_document(before), "after": bli_document(after)},
        "irr": irr.value if irr else None,
        "irr_interval": {"low": irr.low, "high": irr.high} if irr else None,
        "rollouts": {
            "sr": after.success.rollouts if after.success else 0,
            "fsr": after.fsr.rollouts,
        },
        "limits": request.limits,
        "uplink_bytes": uplink,
        "uplink_adapters": uplink / adapter_bytes if adapter_bytes else 0.0,
        "joules": sum(joules) if joules else None,
        "joules_simulated": any(effort.simulated for effort in efforts),
        "nodes": {node: _node(request, node) for node in request.involved},
        "notes": _notes(request),
        "not_promised": list(NOT_PROMISED),
    }


def bli_document(measurement: Measurement) -> Document:
    bli = measurement.bli
    attacks = [each.attack for each in measurement.findings.values() if each.attack]
    return {
        "auc": bli.value if bli else None,
        "low": bli.low if bli else None,
        "high": bli.high if bli else None,
        "members": sum(attack.members for attack in attacks),
        "non_members": sum(attack.non_members for attack in attacks),
    }


def _node(request: Request, node: str) -> Document:
    done = request.compliance.get(node, Compliance())
    return {
        "sealed": done.sealed,
        "erased": done.sealed if done.purged else 0,
        "quarantined": done.quarantined,
        "released": 0,
        "recollected": done.effort.recollected,
        "owed": done.effort.owed,
        "joules": done.effort.joules,
        "confirmed": done.purged,
    }


def _notes(request: Request) -> list[str]:
    notes = [
        f"Some of the data fell to request {id}: see its receipt." for id in request.shared_with
    ]
    if unasked := ", ".join(node for node in request.unasked if node not in request.compliance):
        notes.append(f"Not covered, having never joined or having left the config: {unasked}.")
    if request.lost:
        notes.append(f"What {', '.join(request.lost)} once held could not be looked at.")
    if request.purging and request.shaped_from is None:
        notes.append("What this request sealed never shaped a version, so it erased none.")
    if request.shaped_from and request.purging and request.erased_version is None:
        notes.append("The shared adapter was not erased, and may still show the behaviour.")
    if not request.limits:
        return notes
    if request.irr is None:
        notes.append(
            f"IRR is undefined: in {request.before.fsr.rollouts} rollouts before the request, the "
            "policy showed no behaviour particular to the forget set."
        )
    if (bli := request.before.bli) is None:
        notes.append("BLI was not measured: no comparable trajectories had been held out.")
    elif bli.low <= 0.5:
        notes.append("The membership attack had no power even before the deletion.")
    return notes
