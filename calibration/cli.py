"""`mute-calibrate`."""

from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from coordinator.progress import progress_bars
from coordinator.protocol import commandline
from coordinator.protocol.commandline import JsonOption, print_json
from coordinator.protocol.errors import MuteError

app = commandline.new_app("Measure and fit what a MUTE testbed relies on.")


@app.callback()
def _subcommands() -> None:
    """Keeps `pretrain` a subcommand while it is the only one."""


@app.command()
def pretrain(
    out: Annotated[Path, typer.Option(help="A new folder for the weights.")],
    steps: Annotated[int, typer.Option(min=1)] = 2500,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    as_json: JsonOption = False,
) -> None:
    """Train `minivla-nano` from scratch. The defaults made the shipped weights."""
    if out.exists():
        raise MuteError(f"{out} exists already. Name a new folder.")
    import torch

    from calibration.pretrain import pretrain as train

    torch.set_num_threads(1)
    losses: list[float] = []
    with progress_bars() as bars:
        bar = bars.add_task("Pretraining", total=steps, note="")

        def on_step(loss: float) -> None:
            losses.append(loss)
            bars.update(bar, advance=1, note=f"loss {fmean(losses[-100:]):.3f}")

        train(out, steps, seed, on_step)
    if as_json:
        print_json({"weights": str(out), "steps": steps, "loss": fmean(losses[-100:])})
    else:
        print(f"Wrote {out}.")


def main() -> None:
    commandline.run(app)
