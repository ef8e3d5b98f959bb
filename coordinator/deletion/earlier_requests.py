"""Reading a request's record from a release whose audit compared paths. No I/O."""

from typing import Any

_MEASUREMENTS = ("before", "floor", "after", "relearned")


def upgraded(record: dict[str, Any]) -> dict[str, Any]:
    """A verdict that was given stands, with its figures. An open request is measured again."""
    record = dict(record)
    record["confirmers"] = record.pop("witnesses")
    record["in_time"] = sorted(record.get("floor", {}).get("findings", {}))
    if record.get("stage") not in ("purge", "closed"):
        stale = {*_MEASUREMENTS, "canaries", "relearned_as_of", "reviewed"}
        return {key: value for key, value in record.items() if key not in stale}
    for name in record.keys() & _MEASUREMENTS:
        tallies = [each["fsr"] for each in record[name]["findings"].values()]
        fsr = {key: sum(each[key] for each in tallies) for key in ("hits", "rollouts")}
        record[name] = record[name] | {"fsr": fsr}
    return record | {"by_paths": bool(record.get("limits"))}
