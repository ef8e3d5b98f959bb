"""Fitting a holder's witness, and showing with a planted habit that it could have seen one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean, median, stdev
from typing import NamedTuple

import numpy as np
import torch

from coordinator.protocol.wire import panel
from coordinator.protocol.wire.messages import Fitted, Likeness, Sighting, Tally
from edge_runtime.learning.training import imitate, take, working_set
from edge_runtime.node import Node
from edge_runtime.power.pacing import Paced
from edge_runtime.unlearning import frames
from edge_runtime.unlearning.forget_set import ForgetSet, Piece, exemplars, split
from edge_runtime.unlearning.sparing import spared
from edge_runtime.unlearning.witness import Scale, Witness, gains, halfway, score
from edge_runtime.worlds.interface import Floats
from models.lora import Adapter
from models.policy import Features, concatenate, decisions

MIN_STEPS, MAX_STEPS = 20, 100
MAX_WINDOW = 16
PLANTED = (0.2, 0.5)
"""Shifts of the first action dimension. The larger is tried if the smaller is lost in the noise."""
_THROUGHOUT, _IN_PLACES = 1 / 3, 1.5
"""How much of the planted habit's effect a recording may fall short by, and still pass for the
forget set's: in its mean gain, and in its score against the forget set's highest fifth."""

Source = Callable[[Piece], Features]


class Control(NamedTuple):
    """How far a planted habit raised the mean gain and the score, if it was seen at all."""

    gain: float
    score: float
    shift: float | None


def fit_witness(node: Node, forget: ForgetSet, scratch: Adapter) -> Paced[Fitted]:
    fitted, probes = split(forget)
    probes = [piece for piece in probes if frames.length(node, piece)]
    if not probes:
        return Fitted(witness={}, sighting=Sighting(size=len(exemplars(forget))))
    chosen = working_set([each.entry for each in fitted], node.features.working_steps // 2, seed=0)
    fitted = [piece for piece in fitted if piece.entry in chosen]
    window = min(MAX_WINDOW, max(1, median(frames.length(node, each) for each in probes) // 2))

    adapter = yield from _fit(node, scratch, fitted, partial(frames.recorded, node))
    measuring = halfway(scratch, adapter)

    def read(features: Features) -> tuple[Floats, float, float]:
        measured = gains(node.policy, scratch, measuring, features)
        whole = gains(node.policy, scratch, adapter, features)
        return whole, score(measured, window), score(measured, window=1)

    readings = yield from node.pace.each("encode", probes, lambda p: read(frames.recorded(node, p)))
    own, ones, peaks = zip(*readings, strict=True)
    node.policy.head.load(scratch)
    blank, zeros, _ = zip(*(yield from frames.sample(node, probes, read)), strict=True)
    for shift in PLANTED:
        control = yield from _control(node, scratch, fitted, probes, window, shift)
        if control.shift:
            break

    highest_fifth = float(np.quantile([score(each, window) for each in own], 0.8))
    scale = Scale(
        window=window,
        zero=fmean(zeros),
        one=fmean(ones),
        zero_error=stdev(zeros) / len(zeros) ** 0.5,
        alike_gain=median(float(each.mean()) for each in own) - _THROUGHOUT * control.gain,
        alike_score=highest_fifth - _IN_PLACES * control.score,
        peak=median(peaks),
    )
    sighting = Sighting(
        size=len(exemplars(forget)),
        tasks=tuple(sorted({piece.entry.task for piece in fitted})),
        own=likeness(own, scale),
        scratch=likeness(blank, scale),
        sees=scale.one - scale.zero > 4 * scale.zero_error + 1e-6,
        planted=control.shift,
    )
    narrow = {name: each.astype(np.float16) for name, each in adapter.items()}
    tensors = narrow | {panel.SCALE: np.array(scale, np.float32)}
    stays = not {*sighting.tasks}.isdisjoint(node.retained_tasks())
    if sighting.sees and stays and node.testbed.deletion.spare_dimensions:
        scaled = Witness(node.policy, scratch, adapter, scale, np.zeros(1, bool)).scaled
        alike = yield from spared(node, scratch, adapter, probes, window, scaled)
        tensors |= {panel.SPARED: alike.astype(np.float32)} if alike.any() else {}
    return Fitted(witness=tensors, sighting=sighting)


def likeness(gained: Sequence[Floats], scale: Scale) -> Likeness:
    """How many of some recordings pass for the forget set's."""
    throughout = sum(float(each.mean()) >= scale.alike_gain for each in gained)
    in_places = sum(score(each, scale.window) >= scale.alike_score for each in gained)
    return Likeness(
        throughout=Tally(hits=throughout, rollouts=len(gained)),
        in_places=Tally(hits=in_places, rollouts=len(gained)),
    )


def _fit(node: Node, scratch: Adapter, pieces: Sequence[Piece], source: Source) -> Paced[Adapter]:
    """A small set gets few steps, or it would be learned by heart. The result fits in 16 bits."""
    features = concatenate((yield from node.pace.each("encode", pieces, source)))
    steps = min(MAX_STEPS, max(MIN_STEPS, decisions(features) // 2))
    node.policy.head.load(scratch)
    yield from imitate(node, features, torch.ones(decisions(features)), steps, node.seed("witness"))
    adapter = node.policy.head.adapter()
    return {name: each.astype(np.float16).astype(np.float32) for name, each in adapter.items()}


def _control(
    node: Node,
    scratch: Adapter,
    fitted: Sequence[Piece],
    probes: Sequence[Piece],
    window: float,
    shift: float,
) -> Paced[Control]:
    """The positive control: would a forget set with this habit be told from one without it?"""
    units = node.policy.units
    inwards = (
        -1 if units.to_policy(node.store.load(fitted[0].entry).actions)[:, 0].mean() > 0 else 1
    )

    def planted(piece: Piece) -> Features:
        trajectory = node.store.load(piece.entry)
        actions = units.to_policy(trajectory.actions).copy()
        actions[:, 0] = (actions[:, 0] + inwards * shift).clip(-1, 1)
        changed = replace(trajectory, actions=units.to_world(actions))
        return take(node.features.encode(changed), piece.rows)

    adapter = yield from _fit(node, scratch, fitted, planted)
    gained = partial(gains, node.policy, scratch, adapter)
    pairs = yield from node.pace.each(
        "encode", probes, lambda p: (gained(planted(p)), gained(frames.recorded(node, p)))
    )
    raised = np.concatenate([changed - plain for changed, plain in pairs])
    effect = max(0.0, float(raised.mean()))
    level = median(float(changed.mean()) for changed, _ in pairs) - _THROUGHOUT * effect
    seen = (
        len(raised) > 2
        and effect > 2 * raised.std(ddof=1) / len(raised) ** 0.5
        and fmean(plain.mean() < level for _, plain in pairs) >= 0.75
    )
    lifted = fmean(score(changed, window) - score(plain, window) for changed, plain in pairs)
    return Control(effect, max(0.0, lifted), shift if seen else None)
