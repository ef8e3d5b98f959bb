"""The coordinator's answers, as an operator reads them."""

from collections.abc import Iterator
from typing import Any

from coordinator.protocol.host.commandline import cell, print_table
from coordinator.receipts.building import Document

Table = tuple[list[str], list[list[Any]]]
"""Its columns, and its rows."""
_METHODS = {
    "mute": "The shared adapter is erased",
    "retrain": "Training starts again from version 0",
    "rewind": "All that was learned and collected since any deleted data arrived is given up",
}
_FINDINGS = {
    "data": {
        "purged": "Purged. Every node that held it has confirmed that it is gone.",
        "waiting": "Not yet purged everywhere. That waits for a node, or for a later stage.",
    },
    "behaviour": {
        "removed": "Removed. The robots had learned a behaviour from the data, and have lost it.",
        "exact": "Removed exactly. The policy went back to before the data arrived.",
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


def status(document: Document) -> None:
    paused = ", paused" if document["paused"] else ""
    print(
        f"{document['testbed']}: round {document['round']}, version {cell(document['version'])}, "
        f"success rate {cell(document['success_rate'])}{paused}\n"
    )
    nodes = document["nodes"]
    print_table(*node_table(nodes))
    columns, rows = power_table(nodes)
    if rows:
        print()
        print_table(columns, rows)
    for remark in remarks(document):
        print(remark)
    if document["requests"]:
        print()
        requests(document)


def node_table(nodes: list[Document]) -> Table:
    states = ("active", "quarantined", "sealed")
    rows = [
        [
            node["name"],
            _doing(node),
            _ago(node.get("last_contact_s")),
            *(node["trajectories"].get(s, 0) if node["online"] else None for s in states),
            node["owed"],
            f"{node['uplink_bytes'] / 1e6:.2f} MB",
        ]
        for node in nodes
    ]
    return ["node", "doing", "heard", *states, "owed", "uplink"], rows


def power_table(nodes: list[Document]) -> Table:
    units = {"watts": "W", "celsius": "C", "joules_left": "J", "busy_seconds_left": "s"}
    rows = []
    for name, power in ((node["name"], node["power"]) for node in nodes if node["power"]):
        source = "replay (simulated)" if power["source"] == "replay" else power["source"]
        figures = (None if power[k] is None else f"{power[k]:.1f} {u}" for k, u in units.items())
        rows.append([name, source, *figures])
    return ["node", "telemetry", "draw", "temperature", "energy left", "work left"], rows


def remarks(status: Document) -> Iterator[str]:
    yield from node_remarks(status["nodes"])
    if problem := status.get("problem"):
        yield problem
    present = sum(node["online"] and not has_left(node) for node in status["nodes"])
    if 0 < present < status.get("quorum", 1):
        yield f"Rounds wait for a quorum of {status['quorum']} nodes."


def node_remarks(nodes: list[Document]) -> Iterator[str]:
    for node in nodes:
        if node["power"] and node["power"]["reason"]:
            yield f"{_label(node)} rests: {node['power']['reason']}."
        elif remark := deferral(node):
            yield remark
        if node.get("full"):
            yield f"{node['name']} has reached disk.node, and keeps no new rollouts."
        if drift := node.get("drift"):
            yield f"{node['name']} has another {' and '.join(drift)} than the coordinator."
        if node["problem"]:
            yield f"{node['name']}: {node['problem']}"


def has_left(node: Document) -> bool:
    return bool(node["deleted"] or node.get("retired"))


def _doing(node: Document) -> str:
    if has_left(node):
        return "deleted" if node["deleted"] else "retired"
    return "resting" if node["power"] and node["power"]["reason"] else node["activity"] or "offline"


def _ago(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    units = ("d", 86400), ("h", 3600), ("min", 60)
    unit, size = next((each for each in units if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds // size:.0f} {unit} ago"


def deferral(node: Document) -> str | None:
    """Why a node's budget is holding up its re-collection, if it is."""
    power = node["power"]
    if node["owed"] and power and (why := power["reason"] or power["deferred"]):
        return f"{_label(node)} defers {node['owed']} re-collections: {why}."
    return None


def _label(node: Document) -> str:
    return f"{node['name']} (simulated)" if node["power"]["simulated"] else str(node["name"])


def requests(document: Document) -> None:
    rows = [
        [each["request"], subject(each), each["method"], each["state"], each["stage"]]
        for each in document["requests"]
    ]
    if rows:
        print_table(["request", "deletes", "method", "state", "stage"], rows)
    else:
        print("No requests.")


def plan(document: Document) -> str:
    lines = [f"Deleting {subject(document)} cannot be undone. It touches:"]
    for name, node in document["nodes"].items():
        lines.append(
            f"  {name}: deletes {node['demonstrations']} demonstrations and {node['collected']} "
            f"rollouts, may quarantine {node['exposed']}"
        )
    lines += [f"  {name}: offline, and will follow when it returns" for name in document["absent"]]
    lines.append(
        f"{_METHODS[document['method']]}, and the versions that the data shaped are purged."
    )
    if document["granularity"] != "trajectory":
        lines.append(f"The {document['granularity']} takes no further part in this testbed.")
    return "\n".join(lines + (_schedule(document["plan"]) if document["plan"] else []))


def _schedule(plan: Document) -> list[str]:
    lines = ["The plan:"]
    for step in plan["steps"]:
        doing: dict[str, list[str]] = {}
        for node, action in step["nodes"].items():
            doing.setdefault(action, []).append(node)
        stage = f"{step['stage']} × {step['rounds']}" if step["rounds"] else step["stage"]
        order = sorted(doing, key=lambda action: action == "pause")
        lines.append(f"  {stage:<11}" + "; ".join(f"{a}: {', '.join(doing[a])}" for a in order))
    label = " (simulated)" if plan["joules_simulated"] else ""
    energy = "joules unknown" if plan["joules"] is None else f"{plan['joules']:.0f} J{label}"
    lines.append(
        f"Predicted: {plan['uplink_adapters']:.1f} adapters of uplink, {energy}, {plan['rounds']} "
        f"rounds in {plan['seconds']:.0f} s, spectral radius {plan['spectral_radius']:.3f}."
    )
    use = plan["robot_use"]
    lines.append(
        f"The audits add {_robot_time(use)}, and up to {use['most_rollouts']} rollouts if unclear:"
    )
    lines += [
        f"  {name}: {_robot_time(node)}, beside {_robot_time(node['watch'])} in the watch rounds "
        f"and up to {_robot_time(node['recollection'])} of re-collection"
        for name, node in use["nodes"].items()
    ]
    if plan["infeasible"]:
        lines.append(f"Infeasible: {plan['infeasible']}")
        lines.append("The data would be purged all the same, but the request may fail.")
    return lines


def _robot_time(use: Document) -> str:
    return f"{use['rollouts']} rollouts ({use['seconds'] / 3600:.2f} robot-hours)"


def hold(document: Document) -> None:
    whose = f"request {document['request']}'s" if document["request"] else "an operator's"
    done = "quarantined" if document["action"] == "quarantine" else f"out of {whose} quarantine"
    for node, count in document["selected"].items():
        if count:
            print(f"{node}: {count} trajectories are {done} from the next round.")
    for node in document["absent"]:
        print(f"{node}: offline, and will follow when it returns.")
    if document["action"] == "release" and not document["request"]:
        print("What a deletion quarantined stays so.")


def retirement(document: Document) -> None:
    news = "retired, and no longer waited for" if document["retired"] else "part of the testbed"
    print(f"{document['node']} is {news}.")


def accepted(document: Document) -> None:
    request = document["request"]
    print(f"Request {request} is accepted. Follow it with `receipt {request} --wait`.")


def audit(document: Document) -> None:
    sr, rollouts = cell(document["sr"]), document["rollouts"]
    print(f"Version {document['version']}: SR {sr} over {rollouts} rollouts.")
    for each in document["requests"]:
        print(f"Request {each['request']}: FSR {cell(each['fsr'])}, BLI {_bli(each['bli'])}.")


def receipt(document: Document) -> None:
    for topic, finding in findings(document).items():
        print(f"{topic + ':':<11}{finding}")
    print()
    print(
        f"Request {document['request']}, {subject(document)}, by {document['method']}: "
        f"{progress(document)}"
    )
    for remark in receipt_remarks(document):
        print(f"  {remark}")
    print()
    print_table(*measurement_table(document))
    print()
    columns = ["erased", "quarantined", "released", "recollected", "owed", "confirmed"]
    nodes = document["nodes"].items()
    print_table(["node", *columns], [[name, *map(node.get, columns)] for name, node in nodes])
    print("", *receipt_costs(document), sep="\n")
    if (reach := document["bli_detectable"]) is not None:
        print(f"Four times in five, BLI would show a leak {reach:.2f} beyond its margin.")
    for note in document["notes"]:
        print(note)
    print("Not promised:")
    for limit in document["not_promised"]:
        print(f"  {limit}")
    if document["next"]:
        print(f"For an exact deletion: {document['next']}")


def findings(receipt: Document) -> dict[str, str]:
    """In plain words, by topic."""
    found = receipt["findings"]
    words = {
        topic.capitalize(): said.get(found[topic], "Not judged in this way by the earlier release.")
        for topic, said in _FINDINGS.items()
    }
    if receipt["stage"] not in ("purge", "closed"):
        words |= dict.fromkeys(("Behaviour", "Utility"), "Not judged yet.")
    return words


def progress(receipt: Document) -> str:
    stage = "" if receipt["stage"] == "closed" else f" ({receipt['stage']})"
    return f"{receipt['state']}{stage}"


def receipt_remarks(receipt: Document) -> list[str]:
    return [*receipt["reasons"], *(f"Erased again. {each}" for each in receipt["setbacks"])]


def measurement_table(receipt: Document) -> Table:
    sr, fsr, bli = receipt["sr"], receipt["fsr"], receipt["bli"]
    irr = _interval(receipt["irr"], receipt["irr_interval"])
    resemblance = [_interval(each["value"], each) for each in receipt["resemblance"].values()]
    return ["", "before", "after", "floor"], [
        ["SR   success on retained tasks", sr["before"], sr["after"], ""],
        ["FSR  the deleted behaviour", fsr["before"], fsr["after"], fsr["floor"]],
        ["FSR  after relearning", "", receipt["fsr_relearned"], ""],
        ["IRR  share that came back", "", irr, ""],
        ["Resemblance on stored frames", *resemblance, ""],
        ["BLI  membership attack", _bli(bli["before"]), _bli(bli["after"]), ""],
    ]


def receipt_costs(receipt: Document) -> Iterator[str]:
    megabytes, adapters = receipt["uplink_bytes"] / 1e6, receipt["uplink_adapters"]
    yield f"Uplink: {megabytes:.2f} MB, or {adapters:.1f} adapters."
    if use := receipt["robot_use"]:
        again = _robot_time(use["recollection"])
        yield f"Robots: {_robot_time(use)} for the audits, and {again} of re-collection."
    if receipt["joules"] is not None:
        label = " (simulated)" if receipt["joules_simulated"] else ""
        unmetered = ", ".join(n for n, node in receipt["nodes"].items() if node["joules"] is None)
        left_out = f", not counting {unmetered}" if unmetered else ""
        yield f"Energy: {receipt['joules']:.0f} J{label}{left_out}."


def subject(document: Document) -> str:
    targets = document["targets"]
    if len(targets) > 1:
        return f"{len(targets)} trajectories"
    return f"{document['granularity']} {targets[0]}"


def _bli(bli: Document) -> str:
    return _interval(bli["auc"], bli)


def _interval(value: float | None, bounds: Document) -> str:
    return "-" if value is None else f"{value:.2f} ({bounds['low']:.2f} to {bounds['high']:.2f})"
