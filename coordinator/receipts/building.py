"""A request's receipt: what was measured, who confirmed, and what is not promised."""

import shlex
from typing import Any

from coordinator.deletion.request import Measurement, Request
from coordinator.ledger import hold_log
from coordinator.ledger.ledger import Ledger
from coordinator.method import robot_use
from coordinator.method.statistics import Estimate, detectable
from coordinator.protocol.wire.messages import Compliance
from coordinator.receipts.findings import findings
from coordinator.receipts.notes import is_exact, notes
from coordinator.receipts.signing import signed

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
    adapters, requests = ledger.charged_adapters(request.id), ledger.requests()
    before, after, irr = request.before, request.after, request.irr
    efforts = [done.effort for done in request.compliance.values()]
    joules = [effort.joules for effort in efforts if effort.joules is not None]
    robots = {node: done.effort.robot for node, done in request.compliance.items()}
    document = {
        "format": FORMAT,
        "request": request.id,
        "operator": request.operator,
        "granularity": request.selection.granularity,
        "targets": list(request.selection.targets),
        "method": request.method,
        "state": request.state,
        "stage": request.stage,
        "findings": findings(request, requests).model_dump(),
        "reasons": request.reasons,
        "round": request.round,
        "versions": {
            "shaped_from": request.shaped_from,
            "before": request.version if request.version >= 0 else None,
            "erased": request.erased_version,
            "after": request.audited_version,
        },
        "rewound_to": request.rewound_to,
        "sr": {"before": before.sr, "after": after.sr},
        "fsr": _fsr(request),
        "resemblance": {
            "before": _resemblance(request, before),
            "after": _resemblance(request, after),
        },
        "fsr_relearned": request.relearned.fsr.rate,
        "canaries": [
            {"version": version, **tally.model_dump()}
            for version, tally in request.canaries.items()
        ],
        "setbacks": request.setbacks,
        "plan": request.schedule.model_dump(mode="json") if request.schedule else None,
        "bli": {"before": bli_document(before), "after": bli_document(after)},
        "bli_detectable": detectable(after.attacks),
        "irr": irr.value if irr else None,
        "irr_interval": {"low": irr.low, "high": irr.high} if irr else None,
        "rollouts": {
            "sr": after.success.rollouts if after.success else 0,
            "fsr": after.fsr.rollouts,
        },
        "limits": request.limits,
        "uplink_bytes": ledger.charged(request.id),
        "uplink_adapters": adapters,
        "robot_use": None if request.by_paths else robot_use.document(robots),
        "joules": sum(joules) if joules else None,
        "joules_simulated": any(effort.simulated for effort in efforts),
        "nodes": {node: _node(request, node) for node in request.involved},
        "retired": request.retired,
        "notes": notes(request, requests, hold_log.read(ledger), adapters),
        "next": _next(request, requests),
        "not_promised": list(NOT_PROMISED[is_exact(request, requests) :]),
    }
    return signed(ledger, request.id, document)


def _fsr(request: Request) -> Document:
    """Where the forget set has no behaviour of its own, no rollout can show it."""
    rates = {when: getattr(request, when).fsr.rate for when in ("before", "after", "floor")}
    if request.has_habit or not request.standouts:
        return rates
    return rates | {"floor": 0.0} if request.examined else dict.fromkeys(rates)


def _resemblance(request: Request, measurement: Measurement) -> Document:
    found = request.resemblance(measurement)
    return found.model_dump() if found else dict.fromkeys(Estimate.model_fields)


def bli_document(measurement: Measurement) -> Document:
    bli, attacks = measurement.bli, measurement.attacks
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
        "released": done.effort.released,
        "recollected": done.effort.recollected,
        "owed": done.effort.owed,
        "joules": done.effort.joules,
        "confirmed": done.purged,
    }


def _next(request: Request, requests: list[Request]) -> str | None:
    """What a failed request offers: a rewind, unless it was one that went as far as it can."""
    if request.state != "failed" or any(each.follows == request.id for each in requests):
        return None
    if is_exact(request, requests):
        return None
    words = "delete", "--method", "rewind", request.selection.granularity
    return shlex.join([*words, *request.selection.targets])
