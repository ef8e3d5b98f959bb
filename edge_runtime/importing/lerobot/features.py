"""Which of a data set's features are the actions, the state and the cameras."""

import re
from dataclasses import dataclass

from coordinator.protocol.errors import MuteError, unknown
from edge_runtime.importing.lerobot.choices import Choices
from edge_runtime.importing.lerobot.metadata import Info
from edge_runtime.importing.paths import INFO

ACTION_NAMES = ("action", "actions")
STATE_NAMES = ("observation.state", "state")
"""LeRobot's name, and openpi's."""


@dataclass(frozen=True)
class Camera:
    key: str
    is_video: bool
    height: int
    width: int


def find_vector(info: Info, names: tuple[str, ...]) -> tuple[str, int]:
    """The first of `names` that the data set has, and its size."""
    for name in names:
        if name in info.features:
            shape = info.features[name].shape
            if len(shape) != 1:
                raise MuteError(f"{INFO} gives {name} the shape {shape}. Make it one row a step.")
            return name, shape[0]
    raise MuteError(f"{INFO} has no feature {' or '.join(names)}. Rename the one that holds it.")


def find_cameras(info: Info, choices: Choices, wrist: bool) -> list[Camera]:
    """The camera on the scene and then, if it is wanted and there is one, that on the wrist."""
    cameras = _colour_cameras(info)
    if not cameras:
        raise MuteError(f"{INFO} lists no RGB camera. Give a data set that was recorded with one.")
    scene, hand = (_named(name, cameras) for name in (choices.camera, choices.wrist_camera))
    if scene and scene == hand:
        raise MuteError(f"--camera and --wrist-camera both name {scene}. Change one of them.")
    on_wrist = [key for key in cameras if _looks_like_wrist(key, cameras)]
    if scene is None:
        others = [key for key in cameras if key != hand and key not in on_wrist]
        if not others:
            raise MuteError(
                f"it has only wrist cameras ({', '.join(cameras)}). "
                "To use one for the scene, name it with `mute-node data import --camera`."
            )
        scene = _only(others, "camera on the scene", "--camera")
    if wrist and hand is None and (others := [key for key in on_wrist if key != scene]):
        hand = _only(others, "wrist camera", "--wrist-camera")
    return [cameras[scene], cameras[hand]] if wrist and hand else [cameras[scene]]


def _colour_cameras(info: Info) -> dict[str, Camera]:
    cameras = {}
    for key, feature in info.features.items():
        if feature.dtype in ("image", "video") and all(feature.shape) and not feature.is_depth:
            match feature.shape:
                case (height, width, 3) | (3, height, width):
                    cameras[key] = Camera(key, feature.dtype == "video", height, width)
    return cameras


def _short(key: str) -> str:
    return key.removeprefix("observation.").removeprefix("images.")


def _named(name: str | None, cameras: dict[str, Camera]) -> str | None:
    if name is None or name in cameras:
        return name
    fitting = [key for key in cameras if _short(key) == name]
    if len(fitting) != 1:
        raise unknown("camera", name, cameras)
    return fitting[0]


def _looks_like_wrist(key: str, cameras: dict[str, Camera]) -> bool:
    if _short(key) == "image2":  # LeRobot's name for LIBERO's wrist camera.
        return key.removesuffix("2") in cameras
    return bool(re.search(r"wrist|(?<![a-z])(hand|gripper)(?![a-z])", key.lower()))


def _only(keys: list[str], role: str, flag: str) -> str:
    if len(keys) > 1:
        raise MuteError(
            f"the {role} is ambiguous: {INFO} lists {', '.join(keys)}. "
            f"Name one with `mute-node data import {flag}`."
        )
    return keys[0]
