"""A graph to a TensorRT plan. The network is strongly typed: its precision is the graph's."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from models.engines.tensorrt_api import Bindings, log_of
from models.graphs.graph import Graph
from models.graphs.part import Axis

if TYPE_CHECKING:
    import tensorrt


def build_plan(
    trt: Bindings, graph: Graph, configure: Callable[[tensorrt.IBuilderConfig], None] | None = None
) -> memoryview:
    log = log_of(trt)
    try:
        builder = trt.Builder(log.logger)
    except TypeError as error:  # This is how the bindings report a null pointer.
        raise log.failure(
            "start", "Check that the driver works, and that this user may use the GPU."
        ) from error
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, log.logger)
    if not parser.parse_from_file(str(graph.files.onnx)):
        reasons = (str(parser.get_error(index)) for index in range(parser.num_errors))
        advice = "Export the model again, or use the onnxruntime engine."
        raise log.failure(f"parse {graph}", advice, *reasons)

    profile = builder.create_optimization_profile()
    for name, shape in graph.inputs.items():
        axes = [each if isinstance(each, Axis) else Axis("", each, each, each) for each in shape]
        profile.set_shape(
            name,
            trt.Dims([axis.least for axis in axes]),
            trt.Dims([axis.usual for axis in axes]),
            trt.Dims([axis.most for axis in axes]),
        )
    config = builder.create_builder_config()
    config.add_optimization_profile(profile)
    if graph.precision == "fp32":
        config.clear_flag(trt.BuilderFlag.TF32)
    if configure:
        configure(config)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        advice = "If memory ran out, stop other programs or use a narrower precision."
        raise log.failure(f"build {graph}", advice)
    return memoryview(plan)
