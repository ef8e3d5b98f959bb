"""The witnesses of some requests, as one set of tensors that a job can bring.

A witness is fitted to a forget set, so it is forget data: a node has it in memory for one job.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from coordinator.protocol.wire.codec import Adapter

SCALE = "scale"
"""The tensor of a witness that is no part of its adapter. It says how to read its scores."""
SCALE_VALUES = 7
SPARED = "spared"
"""Another, which has a 1 for each action dimension that the habit leaves alone, if any is."""


class Witnesses(NamedTuple):
    """One request's."""

    scratch: Adapter
    by_holder: dict[str, Adapter]


def pack(panel: Mapping[int, Witnesses]) -> Adapter:
    return {
        f"{request}/{holder}/{name}": tensor
        for request, (scratch, by_holder) in panel.items()
        for holder, tensors in {"": scratch, **by_holder}.items()
        for name, tensor in tensors.items()
    }


def unpack(tensors: Adapter) -> dict[int, Witnesses]:
    found: dict[int, dict[str, Adapter]] = defaultdict(lambda: defaultdict(dict))
    for key in sorted(tensors):
        request, holder, name = key.split("/", 2)
        found[int(request)][holder][name] = tensors[key]
    return {request: Witnesses(each.pop(""), dict(each)) for request, each in found.items()}
