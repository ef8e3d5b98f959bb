"""Export of a frozen part. It is traced once, in fp32, and rewritten for any other precision."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from models.graphs.graph import Graph, Precision
from models.graphs.halves import to_half
from models.graphs.int8 import with_probes
from models.graphs.part import FrozenPart
from models.graphs.tracing import trace


def export(part: FrozenPart, folder: Path, precision: Precision) -> Graph:
    """Write the part into `folder`. An INT8 graph is left for a node to calibrate."""
    if precision == "fp32":
        return trace(part, folder)
    folder.mkdir(parents=True, exist_ok=True)
    # Not in /tmp, which may be memory.
    with TemporaryDirectory(dir=folder) as scratch:
        return convert(trace(part, Path(scratch)), folder, precision)


def convert(graph: Graph, folder: Path, precision: Literal["fp16", "bf16", "int8"]) -> Graph:
    """What `export` would write into `folder`, from the part's fp32 graph."""
    if graph.precision != "fp32":
        raise ValueError(f"Only an fp32 graph can be converted, not {graph}.")
    if precision == "int8":
        return with_probes(graph, folder)
    return to_half(graph, folder, precision)
