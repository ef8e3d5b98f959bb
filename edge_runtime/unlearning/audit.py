"""A node's measurements from what it has stored: resemblance and likeness.

Each uses the same seeds every time, so that before and after differ in the adapter alone.
"""

from collections.abc import Sequence
from statistics import fmean, variance

from coordinator.protocol.wire.messages import Examined, Glimpses, Resemblance, Retained, Tally
from edge_runtime.data.store import Entry
from edge_runtime.learning.training import working_set
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning import frames
from edge_runtime.unlearning.fitting import likeness
from edge_runtime.unlearning.forget_set import ForgetSet, Piece, split
from edge_runtime.unlearning.witness import SHOWN, Reading, Witness

MAX_COMPARED = 48
GLIMPSE = 0.6
"""The peak from which a take shows the habit for a moment. Stray actions often reach less."""
MIN_PROBES = 10
"""For counting glimpses. Fewer recordings say too little about other scenes."""
_MAX_BATCHES = 8


def examine(
    node: Node, forget: ForgetSet, witness: Witness | None, max_glimpses: float | None
) -> Paced[Examined]:
    """How far the loaded adapter acts like the forget set, on the forget set's own frames."""
    probes = [piece for piece in split(forget)[1] if frames.length(node, piece)]
    if not (witness and probes):
        return Examined()
    takes, scale = (yield from frames.sample(node, probes, witness.read)), witness.scale
    scores = [each.score for each in takes]
    glimpses = None
    if max_glimpses is not None and len(probes) >= MIN_PROBES:
        glimpses = yield from _glimpses(node, probes, witness, takes, max_glimpses)
    spread = variance(scores) / len(scores) + (scale.zero_error / (scale.one - scale.zero)) ** 2
    return Examined(
        fsr=Tally.of([each >= SHOWN for each in scores]),
        resemblance=Resemblance(value=fmean(scores), error=spread**0.5),
        glimpses=glimpses,
    )


def _glimpses(
    node: Node, probes: Sequence[Piece], witness: Witness, takes: list[Reading], limit: float
) -> Paced[Glimpses]:
    """Takes are added while the loaded adapter may have over `limit` more than the scratch one."""
    adapter, own, blank = node.policy.head.adapter(), list(takes), list[Reading]()
    while len(blank) < _MAX_BATCHES * len(takes) and _unsettled(_tally(own), _tally(blank), limit):
        if len(own) == len(blank):
            own += yield from frames.sample(node, probes, witness.read, first=len(own))
        node.policy.head.load(witness.scratch)
        blank += yield from frames.sample(node, probes, witness.read, first=len(blank))
        node.policy.head.load(adapter)
    return Glimpses(own=_tally(own), scratch=_tally(blank))


def _tally(takes: Sequence[Reading]) -> Tally:
    return Tally.of([each.peak >= GLIMPSE for each in takes])


def _unsettled(own: Tally, blank: Tally, limit: float) -> bool:
    """Only an excess far beyond chance ends it early, or each look would risk a false alarm."""
    first, second = own.rate or 0, blank.rate or 0
    error = ((first * (1 - first) + second * (1 - second)) / own.rollouts) ** 0.5
    plain = blank.rollouts >= frames.SAMPLES and first - second > 0.5
    return first - second + error > limit and not plain


def compare(node: Node, witness: Witness, entries: Sequence[Entry]) -> Paced[Retained]:
    """The negative control: how many retained recordings pass for the forget set's."""
    some = working_set(entries, node.features.working_steps, node.seed("compare"))[:MAX_COMPARED]
    gained = yield from node.pace.each("encode", some, lambda e: witness.gains(node.features.of(e)))
    return Retained(size=len(entries), alike=likeness(gained, witness.scale))
