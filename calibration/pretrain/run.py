"""Either backbone's pretraining, with progress bars. Nothing heavy is imported until it starts."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean

from coordinator.cli.progress import progress_bars

SHIPPED_STEPS = {"minivla-nano": 2500, "pi0-nano": 5000}
ARM_ATTEMPTS = 64
"""At each task. A short run makes fewer, since it would not get through them."""


def run_pretraining(
    backbone: str, out: Path, steps: int, seed: int, assets: Path | None
) -> list[float]:
    """Returns each step's loss."""
    import torch

    torch.set_num_threads(1)
    losses: list[float] = []
    with progress_bars() as bars:
        train: Callable[[Path, int, int, Callable[[float], None]], None]
        if backbone == "minivla-nano":
            from calibration.pretrain import minivla

            train = minivla.pretrain
        else:
            from calibration.pretrain import arm, pi0

            attempts, lessons = min(ARM_ATTEMPTS, 1 + steps // 50), []
            bar = bars.add_task("Recording the arm", total=attempts * len(arm.TASKS), note="")
            for some in arm.arm_lessons(attempts, seed, assets):
                lessons += some
                bars.update(bar, advance=1, note=f"{len(lessons)} decisions")
            train = partial(pi0.pretrain, arm=lessons)
        bar = bars.add_task("Pretraining", total=steps, note="")

        def on_step(loss: float) -> None:
            losses.append(loss)
            bars.update(bar, advance=1, note=f"loss {fmean(losses[-100:]):.3f}")

        train(out, steps, seed, on_step)
    return losses
