"""A status and a receipt in words and tables, as both the terminal and the report show them."""

from collections.abc import Iterator
from typing import Any

from coordinator.fleet.status import NodeStatus, Status
from coordinator.method.success import Success
from coordinator.protocol.host.commandline import cell
from coordinator.protocol.wire.messages import RobotUse
from coordinator.receipts.model import Interval, Receipt

Table = tuple[list[str], list[list[Any]]]
"""Its columns, and its rows."""
COUNTS = "erased", "quarantined", "released", "relabelled", "recollected", "owed", "confirmed"
_STATES = "active", "quarantined", "sealed"
_FINDINGS = {
    "data": {
        "purged": "Purged. Every robot known to have held it has confirmed that it is gone.",
        "waiting": "Not yet purged everywhere. That waits for a robot, or for a later stage.",
    },
    "behaviour": {
        "removed": "Removed. The robots had learned a behaviour from the data, and have lost it.",
        "exact": "Removed exactly. The robots went back to what they knew before the data.",
        "none_found": "None found. The robots show no behaviour that is particular to the data.",
        "remains": "Remains. The robots still behave as the data taught them.",
        "inconclusive": "Inconclusive. It has not been shown that the behaviour is gone.",
    },
    "utility": {
        "kept": "Kept. The robots succeed about as often as before.",
        "reduced": "Reduced. The robots succeed less often than before.",
        "unclear": "Unclear. No fall in the success rate has been shown, nor ruled out.",
    },
}


def node_tables(nodes: list[NodeStatus]) -> Iterator[Table]:
    yield ["node", "doing", "heard", *_STATES, "owed", "uplink"], list(map(_row, nodes))
    units = {"watts": "W", "celsius": "C", "joules_left": "J", "busy_seconds_left": "s"}
    rows = []
    for name, power in ((node.name, dict(node.power)) for node in nodes if node.power):
        source = "replay (simulated)" if power["source"] == "replay" else power["source"]
        figures = (None if power[k] is None else f"{power[k]:.1f} {u}" for k, u in units.items())
        rows.append([name, source, *figures])
    if rows:
        yield ["node", "telemetry", "draw", "temperature", "energy left", "work left"], rows


def remarks(status: Status) -> Iterator[str]:
    for node in status.nodes:
        if node.rests_for:
            yield f"{_label(node)} rests: {node.rests_for}."
        elif remark := deferral(node):
            yield remark
        if remark := hindrance(node):
            yield remark
        if node.missed_ticks:
            yield f"{node.name} has missed {node.missed_ticks} of {node.ticks} ticks."
        if node.full:
            yield f"{node.name} has reached disk.node, and keeps no new rollouts."
        if node.unknown_files:
            yield f"{node.name} has {node.unknown_files} unknown file(s) among its trajectories."
        if node.orphaned and status.restored:
            yield f"{node.name} has set aside {node.orphaned} rollouts of versions that were lost."
        if node.drift:
            yield f"{node.name} has another {' and '.join(node.drift)} than the coordinator."
        if node.problem:
            yield f"{node.name}: {node.problem}"
    yield from filter(None, (status.restored, status.problem))
    present = [node for node in status.nodes if node.online and not node.has_left]
    if present and sum(node.motion == "enabled" for node in present) < status.quorum:
        yield f"Rounds wait for a quorum of {status.quorum} node{'s' * (status.quorum > 1)}."


def hindrance(node: NodeStatus) -> str | None:
    """What a person must do before a node's robot can move."""
    if node.has_left:
        return None
    if node.stop_reason:
        return f"{node.name} is stopped, until `mute enable {node.name}`. {node.stop_reason}"
    return f"{node.name} needs a person: `mute attend {node.name}`." if node.unattended else None


def deferral(node: NodeStatus) -> str | None:
    """Why a node's budget is holding up its re-collection, if it is."""
    if node.owed and node.power and (why := node.rests_for or node.power.deferred):
        return f"{_label(node)} defers {node.owed} re-collections: {why}."
    return None


def _row(node: NodeStatus) -> list[Any]:
    held = (None if node.trajectories is None else node.trajectories.get(s, 0) for s in _STATES)
    uplink = f"{node.uplink_bytes / 1e6:.2f} MB"
    return [node.name, _doing(node), _ago(node.last_contact_s), *held, node.owed, uplink]


def _doing(node: NodeStatus) -> str:
    if node.has_left:
        return "deleted" if node.deleted else "retired"
    if node.stop_reason and node.activity == "idle":
        return "stopped"
    left = f" ({node.rollouts_left} rollouts left)" if node.rollouts_left else ""
    return "resting" if node.rests_for else f"{node.activity or 'offline'}{left}"


def _ago(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    units = ("d", 86400), ("h", 3600), ("min", 60)
    unit, size = next((each for each in units if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds // size:.0f} {unit} ago"


def _label(node: NodeStatus) -> str:
    return f"{node.name} (simulated)" if node.power and node.power.simulated else node.name


def success_table(found: Success) -> Table:
    parts = {f"task {name}": rate for name, rate in found.tasks.items()}
    parts |= {f"node {name}": rate for name, rate in found.nodes.items()}
    rows = [[name, rate.sr, rate.successes, rate.rollouts] for name, rate in parts.items()]
    return ["", "SR", "successes", "rollouts"], rows


def success_summary(found: Success) -> str:
    return f"Version {found.version}: SR {cell(found.sr)} over {found.rollouts} rollouts."


def findings(receipt: Receipt) -> dict[str, str]:
    """In plain words, by topic."""
    if receipt.cancelled:
        return {"Data": "Not deleted. The request was cancelled, and the data is back in training."}
    unjudged = "Not judged in this way by the earlier release."
    words = {t.capitalize(): _FINDINGS[t].get(found, unjudged) for t, found in receipt.findings}
    if receipt.stage not in ("purge", "closed"):
        words |= dict.fromkeys(("Behaviour", "Utility"), "Not judged yet.")
    return words


def progress(receipt: Receipt) -> str:
    return receipt.state if receipt.stage == "closed" else f"{receipt.state} ({receipt.stage})"


def particulars(receipt: Receipt) -> Iterator[str]:
    if receipt.reference:
        yield f"Reference: {receipt.reference}"
    if dates := ", ".join(f"{event} {date}" for event, date in receipt.dates if date):
        yield f"{dates[0].upper()}{dates[1:]}."
    if receipt.clock_synchronised is False:
        yield "The coordinator's clock was not known to be synchronised, so the dates may be wrong."


def receipt_remarks(receipt: Receipt) -> list[str]:
    return [*receipt.reasons, *(f"Erased again. {each}" for each in receipt.setbacks)]


def measurement_table(receipt: Receipt) -> Table:
    sr, fsr = receipt.sr, receipt.fsr
    resemblance = [interval(each.value, each) for _, each in receipt.resemblance]
    return ["", "before", "after", "floor"], [
        ["SR   success on retained tasks", sr.before, sr.after, ""],
        ["FSR  the deleted behaviour", fsr.before, fsr.after, fsr.floor],
        ["FSR  after relearning", "", receipt.fsr_relearned, ""],
        ["IRR  share that came back", "", interval(receipt.irr, receipt.irr_interval), ""],
        ["Resemblance on stored frames", *resemblance, ""],
        ["BLI  membership attack", *(interval(each.auc, each) for _, each in receipt.bli), ""],
    ]


def receipt_costs(receipt: Receipt) -> Iterator[str]:
    yield f"Uplink: {receipt.uplink_bytes / 1e6:.2f} MB, or {receipt.uplink_adapters:.1f} adapters."
    if use := receipt.robot_use:
        again = robot_time(use.recollection)
        yield f"Robots: {robot_time(use)} for the audits, and {again} of re-collection."
    if receipt.joules is not None:
        label = " (simulated)" if receipt.joules_simulated else ""
        unmetered = ", ".join(name for name, node in receipt.nodes.items() if node.joules is None)
        left_out = f", not counting {unmetered}" if unmetered else ""
        yield f"Energy: {receipt.joules:.0f} J{label}{left_out}."


def robot_time(use: RobotUse) -> str:
    return f"{use.rollouts} rollouts ({use.seconds / 3600:.2f} robot-hours)"


def interval(value: float | None, bounds: Interval | None) -> str:
    known = value is not None and bounds
    return f"{value:.2f} ({known.low:.2f} to {known.high:.2f})" if known else "-"
