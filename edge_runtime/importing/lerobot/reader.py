"""A data set's episodes as trajectories, with errors that name the data set."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from coordinator.protocol.errors import MuteError
from edge_runtime.data.trajectory import Trajectory
from edge_runtime.importing.lerobot.choices import Choices


def read_data_set(
    folder: Path,
    tasks: Mapping[str, str],
    action_dim: int,
    wrist: bool,
    left_out: Counter[str] | None,
    libero: bool,
    choices: Choices,
    note: Callable[[str], None],
) -> Iterator[Trajectory]:
    """As `hdf5.read_demonstrations`. `note` is told how the data set is being understood.

    With `libero`, the conventions of LIBERO's published conversions are undone.
    """
    try:
        from edge_runtime.importing.lerobot.episodes import Episodes
    except ImportError as error:
        raise MuteError(
            f"Cannot import {folder}: a LeRobot data set needs pyarrow and PyAV ({error}). "
            "In MUTE's folder: pip install '.[lerobot]'"
        ) from error
    try:
        episodes = Episodes(folder, action_dim, wrist, libero, choices)
        note(f"{folder.name}: {episodes.describe()}.")
        yield from episodes.read(tasks, left_out)
    except MuteError as error:
        raise MuteError(f"Cannot import {folder}: {error}") from None
