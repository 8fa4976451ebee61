"""DTensors, as FSDP makes them. Each rank saves its own piece, and where in the whole that lies."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, placement_types
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

from ._library import Error
from ._tree import Builder, Flattener


def _describe_placement(placement: Any, path: str) -> Any:
    if placement.is_replicate():
        return None
    if type(placement) not in (Shard, placement_types._StridedShard):
        raise TypeError(f"cannot save {path}, a DTensor placed as {placement}; redistribute it")
    return [placement.dim, getattr(placement, "split_factor", None)]


def _placement(description: Any) -> Any:
    if description is None:
        return Replicate()
    dim, factor = description
    return Shard(dim) if factor is None else placement_types._StridedShard(dim, split_factor=factor)


def walk(flat: Flattener, tensor: DTensor, path: str) -> Any:
    mesh, local = tensor.device_mesh, tensor._local_tensor.detach()
    flat.alive.append(local)
    if id(mesh) not in flat.seen:
        flat.seen[id(mesh)] = [mesh.device_type, mesh.mesh.tolist(), mesh.mesh_dim_names]
    placements = [_describe_placement(placement, path) for placement in tensor.placements]
    _, offset = compute_local_shape_and_global_offset(tensor.shape, mesh, tensor.placements)
    # The pieces differ, whatever is declared of the whole.
    trait, flat.trait = flat.trait, 0
    piece = flat.walk(local, path)
    flat.trait = trait
    whole = {"shape": tensor.shape, "strides": tensor.stride(), "placements": placements}
    return ["torch.sharded", path, whole | {"mesh": flat.seen[id(mesh)]}, offset, piece]


def _sharded_nodes(node: Any) -> Iterator[Any]:
    if type(node) is list and node[:1] == ["torch.sharded"]:
        yield node
    elif type(node) is list:
        for item in node:
            yield from _sharded_nodes(item)


class Resharder:
    """Builds this rank's piece of each DTensor from those of the ranks that saved it."""

    def __init__(
        self,
        own: Builder,
        read_rank: Callable[[int], tuple[Any, Builder]],
        saved_ranks: int,
        mesh: DeviceMesh | None,
    ) -> None:
        self._own = own
        self._read_rank = read_rank
        self._saved_ranks = saved_ranks
        self._given = mesh
        self._meshes: dict[str, DeviceMesh] = {}
        self._pieces: dict[str, list[tuple[Any, Builder]]] = {}

    def _find_mesh(self, path: str, device_type: str, ranks: list[Any], names: Any) -> DeviceMesh:
        names = names and tuple(names)
        size = torch.distributed.get_world_size()
        if self._given is not None:
            part = names and names != self._given.mesh_dim_names
            return self._given[names] if part else self._given
        layout = torch.tensor(ranks)
        if layout.ndim == 1 and len(ranks) == self._saved_ranks:
            return init_device_mesh(device_type, (size,), mesh_dim_names=names)
        if layout.numel() == self._saved_ranks == size:
            return DeviceMesh(device_type, layout, mesh_dim_names=names)
        raise Error(
            f"{path} was saved on a mesh of the shape {tuple(layout.shape)} by "
            f"{self._saved_ranks} ranks; give restore() the new mesh as mesh=..."
        )

    def _gather(self, node: Any, shape: Any, offset: Any) -> torch.Tensor:
        if not self._pieces:
            for rank in range(self._saved_ranks):
                tree, builder = self._read_rank(rank)
                builder.adopt = True  # only to be copied from, at once
                for found in _sharded_nodes(tree):
                    self._pieces.setdefault(found[1], []).append((found, builder))
        dtype = getattr(torch, node[4][2])
        local = torch.empty(shape, dtype=dtype, device="cpu")
        filled = {}
        for (*_, start, piece), builder in self._pieces[node[1]]:
            dims = range(len(shape))
            low = [max(offset[d], start[d]) for d in dims]
            high = [min(offset[d] + shape[d], start[d] + piece[3][d]) for d in dims]
            if tuple(low) in filled or any(low[d] >= high[d] for d in dims):
                continue
            to = tuple(slice(low[d] - offset[d], high[d] - offset[d]) for d in dims)
            source = tuple(slice(low[d] - start[d], high[d] - start[d]) for d in dims)
            local[to] = builder.build(piece)[source]
            filled[tuple(low)] = math.prod(high[d] - low[d] for d in dims)
        if sum(filled.values()) != local.numel():
            raise Error(f"the saved pieces of {node[1]} do not make up this rank's")
        return local

    def build(self, node: Any) -> DTensor:
        _, path, whole, saved_offset, piece = node
        if not torch.distributed.is_initialized():
            raise Error(f"{path} is a DTensor: call init_process_group() before restore()")
        key = repr(whole["mesh"])
        if key not in self._meshes:
            self._meshes[key] = self._find_mesh(path, *whole["mesh"])
        mesh = self._meshes[key]
        placements = [_placement(description) for description in whole["placements"]]
        size = torch.Size(whole["shape"])
        shape, offset = compute_local_shape_and_global_offset(size, mesh, placements)
        if [list(shape), list(offset)] == [piece[3], saved_offset]:
            local = self._own.build(piece)
        else:
            local = self._gather(node, shape, offset)
        return DTensor.from_local(
            local, mesh, placements, run_check=False, shape=size, stride=tuple(whole["strides"])
        )
