"""A data set's `meta` folder, where all the differences between its versions lie.

Version 2 lists tasks and episodes as JSON lines, and has one parquet file and one video for each
episode. Version 3 lists them in parquet files, and packs many episodes into each file.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat, NonNegativeInt, PositiveInt

from coordinator.protocol.errors import MuteError
from edge_runtime.importing.lerobot.files import AGAIN, fill, reading
from edge_runtime.importing.lerobot.tables import batches
from edge_runtime.importing.paths import INFO

MAX_METADATA_BYTES = 16 * 2**20
"""Of info.json, of one line of a list, and of the tasks' text."""
_VERSIONS = ("v2.0", "v2.1", "v3.0")


class Feature(BaseModel):
    dtype: str
    shape: tuple[NonNegativeInt, ...]
    info: Any = None
    video_info: Any = None

    @property
    def is_depth(self) -> bool:
        """A depth map may be stored with three channels. LeRobot has flagged it in three ways."""
        notes = (each for each in (self.info, self.video_info) if isinstance(each, dict))
        return any(each.get("is_depth_map") or each.get("video.is_depth_map") for each in notes)


class _Version(BaseModel):
    codebase_version: str


class Info(_Version):
    fps: float = Field(gt=0, allow_inf_nan=False)
    features: dict[str, Feature]
    data_path: str
    video_path: str | None = None
    chunks_size: PositiveInt = 1000
    total_episodes: NonNegativeInt | None = None

    @property
    def packed(self) -> bool:
        return self.codebase_version == "v3.0"


class _Task(BaseModel):
    task_index: int
    # In version 3 the text is a pandas index, which earlier writers left without a name.
    task: str = Field(validation_alias=AliasChoices("task", "__index_level_0__"))


class _Listed(BaseModel):
    episode_index: NonNegativeInt
    length: PositiveInt


class _Place(BaseModel):
    chunk_index: NonNegativeInt
    file_index: NonNegativeInt


class _Span(BaseModel):
    from_timestamp: FiniteFloat
    to_timestamp: FiniteFloat


@dataclass(frozen=True)
class Clip:
    """The part of a video that shows one episode."""

    file: str
    start_s: float = 0
    end_s: float = math.inf


@dataclass(frozen=True)
class Episode:
    index: int
    length: int
    file: str
    clips: dict[str, Clip]


def read_info(folder: Path) -> Info:
    with reading(folder, INFO) as path:
        _check_size(INFO, path.stat().st_size)
        text = path.read_text("utf-8-sig")
        version = _Version.model_validate_json(text).codebase_version
        if version not in _VERSIONS:
            raise MuteError(
                f"{INFO} has the version {version!r}, and MUTE reads {', '.join(_VERSIONS)}. "
                "Convert it with LeRobot's scripts."
            )
        return Info.model_validate_json(text)


def read_tasks(folder: Path, info: Info) -> dict[int, str]:
    """What each `task_index` stands for."""
    name = "meta/tasks.parquet" if info.packed else "meta/tasks.jsonl"
    tasks: dict[int, str] = {}
    size = 0
    with reading(folder, name) as path:
        listed = (
            map(_Task.model_validate, _rows(folder, name))
            if info.packed
            else map(_Task.model_validate_json, _lines(path, name))
        )
        for each in listed:
            size += len(each.task) + 1
            _check_size(name, size)
            if tasks.setdefault(each.task_index, each.task) != each.task:
                raise MuteError(f"{name} gives two tasks the index {each.task_index}. {AGAIN}")
    return tasks


def read_episodes(folder: Path, info: Info, videos: Sequence[str]) -> Iterator[Episode]:
    """Each episode, with its clips from the cameras named in `videos`."""
    if videos and not info.video_path:
        raise MuteError(f"{INFO} lists videos but no video_path. {AGAIN}")
    count = 0
    for episode in (_packed if info.packed else _separate)(folder, info, videos):
        count += 1
        yield episode
    if not count:
        raise MuteError("meta/ lists no episodes. Record some, or download the data set again.")
    if info.total_episodes not in (None, count):
        raise MuteError(
            f"meta/ lists {count} episodes, where {INFO} counts {info.total_episodes}. {AGAIN}"
        )


def _separate(folder: Path, info: Info, videos: Sequence[str]) -> Iterator[Episode]:
    name = "meta/episodes.jsonl"
    with reading(folder, name) as path:
        for listed in map(_Listed.model_validate_json, _lines(path, name)):
            index = listed.episode_index
            place = {"episode_chunk": index // info.chunks_size, "episode_index": index}
            clips = {
                key: Clip(fill(info.video_path or "", video_key=key, **place)) for key in videos
            }
            yield Episode(index, listed.length, fill(info.data_path, **place), clips)


def _packed(folder: Path, info: Info, videos: Sequence[str]) -> Iterator[Episode]:
    columns = [*_Listed.model_fields, *(f"data/{field}" for field in _Place.model_fields)]
    for key in videos:
        columns += [f"videos/{key}/{field}" for field in _Place.model_fields | _Span.model_fields]
    for path in sorted(folder.glob("meta/episodes/[!.]*/[!.]*.parquet")):
        name = str(path.relative_to(folder))
        with reading(folder, name):
            for row in _rows(folder, name, columns):
                listed, clips = _Listed(**row), {}
                for key in videos:
                    fields = _under(f"videos/{key}/", row)
                    place, span = _Place(**fields), _Span(**fields)
                    video = fill(info.video_path or "", video_key=key, **place.model_dump())
                    clips[key] = Clip(video, span.from_timestamp, span.to_timestamp)
                file = fill(info.data_path, **_Place(**_under("data/", row)).model_dump())
                yield Episode(listed.episode_index, listed.length, file, clips)


def _under(prefix: str, row: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): row[key] for key in row if key.startswith(prefix)}


def _rows(
    folder: Path, name: str, columns: Sequence[str] | None = None
) -> Iterator[dict[str, Any]]:
    for batch in batches(folder, name, columns):
        yield from batch.to_pylist()


def _lines(path: Path, name: str) -> Iterator[str]:
    with path.open(encoding="utf-8-sig") as file:
        while line := file.readline(MAX_METADATA_BYTES + 1):
            _check_size(name, len(line))
            if line.strip():
                yield line


def _check_size(name: str, size_bytes: int) -> None:
    if size_bytes > MAX_METADATA_BYTES:
        raise MuteError(
            f"{name} is over the limit of {MAX_METADATA_BYTES >> 20} MiB. Split the data set."
        )
