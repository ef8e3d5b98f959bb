"""A node's measurements from what it has stored: resemblance and likeness.

Each uses the same seeds every time, so that before and after differ in the adapter alone.
"""

from collections.abc import Sequence
from statistics import fmean, variance

from coordinator.protocol.wire.messages import Examined, Resemblance, Retained, Tally
from edge_runtime.data.store import Entry
from edge_runtime.learning.training import working_set
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning import frames
from edge_runtime.unlearning.fitting import likeness
from edge_runtime.unlearning.forget_set import ForgetSet, split
from edge_runtime.unlearning.witness import SHOWN, Witness

MAX_COMPARED = 48


def examine(node: Node, forget: ForgetSet, witness: Witness | None) -> Paced[Examined]:
    """How far the loaded adapter acts like the forget set, on the forget set's own frames."""
    probes = [piece for piece in split(forget)[1] if frames.length(node, piece)]
    if not (witness and probes):
        return Examined()
    scores, scale = (yield from frames.sample(node, probes, witness.scaled)), witness.scale
    spread = variance(scores) / len(scores) + (scale.zero_error / (scale.one - scale.zero)) ** 2
    return Examined(
        fsr=Tally(hits=sum(each >= SHOWN for each in scores), rollouts=len(scores)),
        resemblance=Resemblance(value=fmean(scores), error=spread**0.5),
    )


def compare(node: Node, witness: Witness, entries: Sequence[Entry]) -> Paced[Retained]:
    """The negative control: how many retained recordings pass for the forget set's."""
    some = working_set(entries, node.features.working_steps, node.seed("compare"))[:MAX_COMPARED]
    gained = yield from node.pace.each("encode", some, lambda e: witness.gains(node.features.of(e)))
    return Retained(size=len(entries), alike=likeness(gained, witness.scale))
