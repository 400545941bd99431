"""Finds the data-parallel rank in PyTorch's device meshes."""

import gc
import math
import sys

# Ranks that differ only along these dimensions hold parts of one model, and need the same batch.
_MODEL_DIMENSIONS = (
    "tp", "tensor", "tensor_parallel", "cp", "context", "context_parallel",
    "pp", "pipeline", "pipeline_parallel", "mp", "model", "model_parallel",
    "sp", "sequence", "sequence_parallel",
)  # fmt: skip


def data_parallel_rank() -> tuple[int, int] | None:
    """Return the data-parallel rank and world size, or None if no mesh splits the model."""
    torch = sys.modules.get("torch.distributed")
    meshes = sys.modules.get("torch.distributed.device_mesh")
    if torch is None or meshes is None or not (torch.is_available() and torch.is_initialized()):
        return None
    found = []
    # PyTorch keeps no list of its meshes, and trainers do not show theirs to a loader.
    for mesh in gc.get_referrers(meshes.DeviceMesh):
        if type(mesh) is not meshes.DeviceMesh or not getattr(mesh, "mesh_dim_names", None):
            continue
        names = [name.lower().replace("-", "_") for name in mesh.mesh_dim_names]
        data = [k for k, name in enumerate(names) if name not in _MODEL_DIMENSIONS]
        count = math.prod(mesh.size(k) for k in data)
        if count < mesh.size() == torch.get_world_size():
            rank = 0
            for k in data:
                rank = rank * mesh.size(k) + mesh.get_coordinate()[k]
            found.append((rank, count))
    # A second mesh may fold a model's dimension into FSDP's, so the fewest data ranks are right.
    return min(found, key=lambda pair: pair[1], default=None)
