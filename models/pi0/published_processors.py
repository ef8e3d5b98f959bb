"""LeRobot's config and processor files, which say what a π0's inputs and outputs mean."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field, PositiveInt

from models.errors import ModelError
from models.hub import Files, parse
from models.pi0.published_codec import View

Mode = Literal["IDENTITY", "MEAN_STD", "MIN_MAX", "QUANTILES", "QUANTILE10"]
_KNOWN_STEPS = {
    "absolute_actions_processor",
    "delta_actions_processor",
    "device_processor",
    "normalizer_processor",
    "pi0_new_line_processor",
    "relative_actions_processor",
    "rename_observations_processor",
    "to_batch_processor",
    "tokenizer_processor",
    "unnormalizer_processor",
}


class Flow(BaseModel):
    """transformers has these under the same names."""

    chunk_size: PositiveInt = 50
    max_state_dim: PositiveInt = 32
    max_action_dim: PositiveInt = 32
    num_inference_steps: PositiveInt = 10
    time_sampling_beta_alpha: float = 1.5
    time_sampling_beta_beta: float = 1.0
    time_sampling_scale: float = 0.999
    time_sampling_offset: float = 0.001
    min_period: float = 4e-3
    max_period: float = 4.0


class Feature(BaseModel):
    type: str
    shape: list[PositiveInt] = Field(min_length=1)


class Config(Flow):
    type: str
    input_features: dict[str, Feature] = {}
    output_features: dict[str, Feature] = {}
    normalization_mapping: dict[str, Mode] = {"STATE": "MEAN_STD", "ACTION": "MEAN_STD"}
    n_action_steps: PositiveInt = 50
    tokenizer_max_length: PositiveInt = 48
    use_peft: bool = False
    proj_width: int | None = None
    """Only LeRobot's first port of π0 has this."""


class Options(BaseModel):
    """Those of any step."""

    rename_map: dict[str, str] = {}
    tokenizer_name: str | None = None
    max_length: PositiveInt | None = None
    norm_map: dict[str, Mode] | None = None
    eps: float = 1e-8
    enabled: bool = False
    exclude_joints: list[str] = []
    action_names: list[str] | None = None


class Step(BaseModel):
    registry_name: str | None = None
    class_name: str | None = Field(None, alias="class")
    config: Options = Options()
    state_file: str | None = None
    artifacts: dict[str, str] = {}


class _Pipeline(BaseModel):
    steps: list[Step]


class Processors:
    """The steps before and after the model. An older checkpoint has none."""

    def __init__(self, files: Files) -> None:
        self.read: list[Path] = []
        self._steps: dict[str | None, Step] = {}
        for name in ("policy_preprocessor.json", "policy_postprocessor.json"):
            if not self.read and not files.has(name):
                continue
            self.read.append(file := files.get(name))
            for step in parse(file, _Pipeline, "a LeRobot processor").steps:
                if step.registry_name not in _KNOWN_STEPS:
                    raise ModelError(
                        f"{file} has the step {step.registry_name or step.class_name}, which is "
                        "not one of π0's own. Use a checkpoint that was trained without it."
                    )
                self._steps[step.registry_name] = step

    def step(self, name: str) -> Step:
        return self._steps.get(f"{name}_processor") or Step.model_validate({})

    def mode(self, step: str, kind: str, config: Config) -> Mode:
        modes = self.step(step).config.norm_map or config.normalization_mapping
        return modes.get(kind, "IDENTITY")

    def views(self, config: Config) -> list[View]:
        """The first camera of each kind, in the checkpoint's order. The others stay masked."""
        renames = self.step("rename_observations").config.rename_map
        original = {new: old for old, new in renames.items()}
        cameras = [name for name, each in config.input_features.items() if each.type == "VISUAL"]
        if any(name in original for name in cameras):
            # Those of pi0_base's slots to which no camera was renamed were empty in training.
            cameras = [name for name in cameras if name in original or not name.endswith("_0_rgb")]
        views: list[View] = [
            "wrist"
            if re.search("wrist|hand|(image|camera)2", original.get(name, name))
            else "scene"
            for name in cameras
            if "empty_camera" not in name
        ]
        return list(dict.fromkeys(views))

    def relative(self, action_dim: int) -> list[int]:
        options = self.step("relative_actions").config
        options = options if options.enabled else self.step("delta_actions").config
        absolute = {
            index
            for index, name in enumerate(options.action_names or [])
            if any(joint and joint.lower() in name.lower() for joint in options.exclude_joints)
        }
        return [index for index in range(action_dim) if options.enabled and index not in absolute]
