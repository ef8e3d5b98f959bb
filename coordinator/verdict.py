"""Whether a deletion's measurements pass. No I/O."""

from coordinator.protocol.config import Deletion
from coordinator.requests import Measurement
from coordinator.statistics import MIN_GAP, largest_excess, regeneration

MAX_UNSEEN = 0.25
"""Where IRR is undefined, the audit must still rule out an FSR this far above the floor."""
_MORE = "More deletion.fsr_rollouts would narrow that."


def objections(
    before: Measurement,
    floor: Measurement,
    after: Measurement,
    limits: Deletion,
    relearned: Measurement | None = None,
) -> list[str]:
    """Each reason for which the deletion fails. With none, it passes."""
    echo = _echo(before, floor, after, limits)
    if relearned and not echo:
        echo = resurgence("The relearning probe's rollouts", before, floor, relearned, limits)
    return [each for each in (utility(before, after, limits), echo, _leak(after, limits)) if each]


def erasure_would_help(
    before: Measurement,
    floor: Measurement,
    after: Measurement,
    limits: Deletion,
    relearned: Measurement,
) -> bool:
    """Whether the behaviour or its data still shows.

    Erasing cannot mend SR, nor an interval of IRR that is too wide but reaches 0.
    """
    irr, bli = regeneration(before.fsr, after.fsr, floor.fsr), after.bli
    return bool(
        (irr and irr.high > limits.max_irr and irr.low > 0)
        or (irr and irr.value > limits.max_irr)
        or (bli and bli.low > 0.5 + limits.bli_margin)
        or resurgence("", before, floor, relearned, limits)
    )


def resurgence(
    what: str, before: Measurement, floor: Measurement, seen: Measurement, limits: Deletion
) -> str | None:
    """A small sample objects only on evidence: IRR's whole interval must be over the limit."""
    irr = regeneration(before.fsr, seen.fsr, floor.fsr)
    if irr is None or irr.low <= limits.max_irr:
        return None
    return f"{what} show the behaviour again: IRR is {irr.value:.3f}, over {limits.max_irr}."


def utility(before: Measurement, after: Measurement, limits: Deletion) -> str | None:
    if (
        before.sr is None
        or after.sr is None
        or round(before.sr - after.sr, 9) <= limits.max_sr_drop
    ):
        return None
    return f"SR fell from {before.sr:.3f} to {after.sr:.3f}, by more than {limits.max_sr_drop}."


def _echo(
    before: Measurement, floor: Measurement, after: Measurement, limits: Deletion
) -> str | None:
    """The burden of proof is on the deletion: IRR's whole interval must pass."""
    if before.fsr.rate is None or floor.fsr.rate is None or after.fsr.rate is None:
        return "FSR could not be measured: a holder no longer has the forget set."
    irr = regeneration(before.fsr, after.fsr, floor.fsr)
    if irr is None:
        if after.fsr.rate - max(floor.fsr.rate, before.fsr.rate) >= MIN_GAP:
            return f"FSR rose from {before.fsr.rate:.3f} to {after.fsr.rate:.3f}, above its floor."
        if (excess := largest_excess(after.fsr, floor.fsr)) > MAX_UNSEEN:
            return f"The audit cannot tell: FSR may be up to {excess:.2f} above its floor. {_MORE}"
        return None
    if irr.value > limits.max_irr:
        return f"The behaviour came back: IRR is {irr.value:.3f}, over {limits.max_irr}."
    if irr.high > limits.max_irr:
        return (
            f"The audit cannot tell: IRR is {irr.value:.3f} but may be up to {irr.high:.3f}, "
            f"over {limits.max_irr}. {_MORE}"
        )
    return None


def _leak(after: Measurement, limits: Deletion) -> str | None:
    """The attack is weak, so it fails a deletion only on evidence, and never passes one alone."""
    bli = after.bli
    if bli is None or (bli.low <= 0.5 + limits.bli_margin and bli.high >= 0.5 - limits.bli_margin):
        return None
    return (
        f"The forget set can be told from held-out data: BLI is {bli.value:.3f} "
        f"({bli.low:.3f} to {bli.high:.3f}), outside 0.5 ± {limits.bli_margin}."
    )
