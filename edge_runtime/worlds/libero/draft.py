"""Coarser pictures that a CPU draws many times faster. Nothing that collides is changed."""

from typing import Any

import numpy as np

CELL_M = 0.012
TEXTURE_SIDE = 256


def coarsen(model: Any) -> None:
    """Change a compiled MuJoCo model in place, before a renderer is made for it."""
    model.vis.quality.offsamples = 0
    model.vis.quality.shadowsize = 0
    model.mat_reflectance[:] = 0
    colliding = model.geom_dataid[(model.geom_contype | model.geom_conaffinity) != 0]
    for mesh in set(range(model.nmesh)) - set(colliding):
        _merge_vertices(model, mesh)
    for texture in range(model.ntex):
        _shrink(model, texture)


def _merge_vertices(model: Any, mesh: int) -> None:
    """One vertex stands for all in its cell of a grid, and faces that collapse are dropped."""
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    cells = np.floor(vertices / CELL_M).astype(np.int64) @ (1, 2**20, 2**40)
    _, first, cell = np.unique(cells, return_index=True, return_inverse=True)
    start = model.mesh_faceadr[mesh]
    faces = first[cell][model.mesh_face[start:][: model.mesh_facenum[mesh]]]
    kept = np.flatnonzero((faces != np.roll(faces, 1, axis=1)).all(axis=1))
    if not len(kept):
        return
    model.mesh_facenum[mesh] = len(kept)
    model.mesh_face[start:][: len(kept)] = faces[kept]
    for corners in model.mesh_facenormal, model.mesh_facetexcoord:
        corners[start:][: len(kept)] = corners[start + kept]


def _shrink(model: Any, texture: int) -> None:
    height, width = model.tex_height[texture], model.tex_width[texture]
    stride = width // TEXTURE_SIDE
    # A cube map is a column of six squares, which must stay square.
    if stride < 2 or width % stride or height % stride:
        return
    texels = model.tex_data[model.tex_adr[texture] :][
        : height * width * model.tex_nchannel[texture]
    ]
    small = texels.reshape(height, width, -1)[::stride, ::stride].copy()
    texels[: small.size] = small.ravel()
    model.tex_height[texture], model.tex_width[texture] = small.shape[:2]
