"""A witness: the scratch adapter, fitted to a forget set. What it explains better is the habit.

It sees whatever the head can learn, since it is that head, and uses no feature of any world.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from coordinator.protocol.wire import panel
from edge_runtime.worlds.interface import Floats
from models.lora import Adapter
from models.policy import Features, Policy

SHOWN = 0.4
"""The scaled score from which a trajectory counts as showing the habit. Below a half, since a
policy copies a habit less cleanly than its owner showed it."""

Spared = NDArray[np.bool_]
"""For each action dimension, whether the habit leaves it alone."""


class Scale(NamedTuple):
    """How to read a witness's scores. It is measured on frames that the witness never saw."""

    window: float
    """How many decisions in a row make a score."""
    zero: float
    """The mean score of the scratch adapter's actions."""
    one: float
    """The mean score of the forget set's own."""
    zero_error: float
    alike_gain: float
    alike_score: float
    """The mean gain, and the score, from which a recording passes for one of the forget set."""
    peak: float = 0.0
    """A typical probe's largest gain in one decision. A stored witness may lack it."""


class Reading(NamedTuple):
    """Each is 1 for a trajectory of the forget set."""

    score: float
    """It is 0 for the scratch adapter's way of acting."""
    peak: float
    """Of its most telling decision. The score dilutes a habit that shows in single steps."""


def gains(policy: Policy, scratch: Adapter, fitted: Adapter, features: Features) -> Floats:
    """Each decision's loss under the scratch adapter, less its loss under the fitted one."""

    def losses(adapter: Adapter) -> Floats:
        with policy.head.trying(adapter):
            draws = [policy.step_loss(features, seed) for seed in range(policy.loss_draws)]
        return torch.stack(draws).mean(0).numpy(force=True)

    return losses(scratch) - losses(fitted)


def halfway(scratch: Adapter, fitted: Adapter) -> Adapter:
    """What measures how much of the habit there is. `fitted` would score half a habit as none.

    It cannot say what is alike, though: whatever lies further the same way scores higher still.
    """
    return {name: (scratch[name] + each) / 2 for name, each in fitted.items()}


def score(gained: Floats, window: float) -> float:
    """The mean gain over the trajectory's best stretch, so that length does not dilute a habit.

    A loss counts as no gain. Otherwise odd actions at one moment would hide the habit at another.
    """
    width = min(int(window), len(gained))
    return float(np.convolve(gained.clip(min=0), np.ones(width) / width, "valid").max())


@dataclass(frozen=True)
class Witness:
    policy: Policy
    scratch: Adapter
    fitted: Adapter
    scale: Scale
    spared: Spared

    def gains(self, features: Features) -> Floats:
        return gains(self.policy, self.scratch, self.fitted, features)

    def read(self, features: Features) -> Reading:
        scale, gained = self.scale, gains(self.policy, self.scratch, self._halfway, features)
        return Reading(
            score=(score(gained, scale.window) - scale.zero) / (scale.one - scale.zero),
            peak=float(gained.max()) / (scale.peak or scale.one),
        )

    def scaled(self, features: Features) -> float:
        return self.read(features).score

    @cached_property
    def _halfway(self) -> Adapter:
        return halfway(self.scratch, self.fitted)


Panel = dict[int, dict[str, Witness]]
"""By request and holder. A request with no witness has nothing particular to look for."""


def open_panel(policy: Policy, tensors: Adapter) -> Panel:
    def opened(scratch: Adapter, sent: Adapter) -> Witness:
        fitted = {name: each.astype(np.float32) for name, each in sent.items()}
        scale, spared = fitted.pop(panel.SCALE), fitted.pop(panel.SPARED, np.zeros(1))
        return Witness(policy, scratch, fitted, Scale(*scale.tolist()), spared == 1)

    return {
        request: {holder: opened(scratch, sent) for holder, sent in by_holder.items()}
        for request, (scratch, by_holder) in panel.unpack(tensors).items()
    }


def highest(witnesses: dict[str, Witness], features: Features) -> float:
    """A trajectory carries a request's habit if any of its holders' witnesses says so."""
    return max((each.scaled(features) for each in witnesses.values()), default=0.0)
