"""torch's values in a state: see _tree.py. A dtype that safetensors lacks is stored as bytes."""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

import torch

from ._library import DIMS_MAX, INDIRECT, ON_GPU
from ._tree import Builder, Flattener, Located

_STORED_AS = {
    "bool": b"BOOL",
    "bfloat16": b"BF16",
    "complex64": b"C64",
    "float8_e4m3fn": b"F8_E4M3",
    "float8_e5m2": b"F8_E5M2",
    **{f"float{bits}": f"F{bits}".encode() for bits in (16, 32, 64)},
    **{f"int{bits}": f"I{bits}".encode() for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}".encode() for bits in (8, 16, 32, 64)},
}
_DTYPES = {
    str(value).removeprefix("torch."): value
    for value in vars(torch).values()
    if isinstance(value, torch.dtype)
}
_NAMES = {dtype: (name, _STORED_AS.get(name)) for name, dtype in _DTYPES.items()}
_COMPRESSED = {
    "sparse_csr": ("crow_indices", "col_indices"),
    "sparse_bsr": ("crow_indices", "col_indices"),
    "sparse_csc": ("ccol_indices", "row_indices"),
    "sparse_bsc": ("ccol_indices", "row_indices"),
}
_HAS_CUDA = torch.version.cuda is not None


def _fetch(tensor: torch.Tensor, on_gpu: bool) -> Located:
    """One tensor at a time, so that these copies never add up."""
    tensor = tensor.detach()
    if on_gpu:
        try:
            copy = tensor.resolve_conj().resolve_neg().contiguous()
            return copy.data_ptr(), copy, True
        except torch.cuda.OutOfMemoryError:
            pass
    copy = tensor.cpu().resolve_conj().resolve_neg().contiguous()
    return copy.data_ptr(), copy, False


def _walk_dense(flat: Flattener, tensor: torch.Tensor, path: str) -> Any:
    address, dtype, shape = tensor.data_ptr(), tensor.dtype, tensor.shape
    plain = tensor.is_contiguous() and not tensor.is_neg() and not tensor.is_conj()
    form = None if plain else (tensor.stride(), tensor.is_neg(), tensor.is_conj())
    key = (address, dtype, shape, form)
    if address and (node := flat.seen.get(key)):
        return node

    trait = 0
    if not tensor.is_cpu:
        if tensor.is_meta:
            raise TypeError(f"cannot save {path}: a tensor on the meta device has no values")
        if _HAS_CUDA and tensor.is_cuda and flat.device in (None, tensor.get_device()):
            flat.device, trait = tensor.get_device(), ON_GPU
        else:
            plain = False
    strides = None
    if not plain:
        flat.fetchers[len(flat.layout)] = functools.partial(_fetch, tensor, bool(trait))
        trait |= INDIRECT
        if not tensor.is_contiguous():
            strides = torch.empty_like(tensor, device="meta").stride()
    dtype_name, stored = _NAMES[dtype]
    if stored and len(shape) <= DIMS_MAX:
        name = flat.add(path, stored, shape, address or 1, trait)
    else:
        name = flat.add(path, b"U8", (tensor.numel() * tensor.element_size(),), address or 1, trait)
    node = flat.seen[key] = ["torch.dense", name, dtype_name, shape, strides]
    return node


def _walk_parts(flat: Flattener, path: str, **parts: torch.Tensor) -> list[Any]:
    flat.alive.append(parts)
    return [_walk_dense(flat, part, f"{path}.{name}") for name, part in parts.items()]


def _walk_sparse(flat: Flattener, tensor: torch.Tensor, path: str) -> Any:
    layout = str(tensor.layout).removeprefix("torch.")
    tensor = tensor.detach()
    if layout == "sparse_coo":
        parts = _walk_parts(flat, path, indices=tensor._indices(), values=tensor._values())
        return ["torch.coo", tensor.shape, tensor.is_coalesced(), *parts]
    if layout not in _COMPRESSED:
        raise TypeError(f"cannot save {path}, a tensor of the layout {layout}")
    named = {name: getattr(tensor, name)() for name in (*_COMPRESSED[layout], "values")}
    return ["torch.compressed", tensor.shape, layout, *_walk_parts(flat, path, **named)]


def _walk_quantized(flat: Flattener, tensor: torch.Tensor, path: str) -> Any:
    if _NAMES[tensor.dtype][0] not in ("qint8", "quint8", "qint32"):
        raise TypeError(f"cannot save {path}, a packed tensor of {tensor.dtype}")
    if tensor.qscheme() == torch.per_tensor_affine:
        values = _walk_parts(flat, path, values=tensor.int_repr())
        return ["torch.per_tensor", *values, tensor.q_scale(), tensor.q_zero_point()]
    scales, zeros = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
    parts = _walk_parts(flat, path, values=tensor.int_repr(), scales=scales, zeros=zeros)
    return ["torch.per_channel", *parts, tensor.q_per_channel_axis()]


def _walk_tensor(flat: Flattener, tensor: torch.Tensor, path: str) -> Any:
    if tensor.layout is not torch.strided:
        node = _walk_sparse(flat, tensor, path)
    elif tensor.is_quantized:
        node = _walk_quantized(flat, tensor, path)
    elif tensor.is_nested:
        raise TypeError(f"cannot save {path}, a nested tensor")
    else:
        node = _walk_dense(flat, tensor, path)
    if type(tensor) is torch.nn.Parameter:
        return ["torch.Parameter", node, tensor.requires_grad]
    return ["torch.requires_grad", node] if tensor.requires_grad else node


def walker_for(kind: type) -> Callable[[Flattener, Any, str], Any] | None:
    if kind in (torch.Tensor, torch.nn.Parameter):
        return _walk_tensor
    if kind is getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None):
        from . import _sharded

        return _sharded.walk
    walkers: dict[type, Callable[[Flattener, Any, str], Any]] = {
        torch.Size: lambda flat, value, path: ["torch.Size", value],
        torch.dtype: lambda flat, value, path: ["torch.dtype", _NAMES[value][0]],
        torch.device: lambda flat, value, path: ["torch.device", str(value)],
    }
    return walkers.get(kind)


def _build_dense(builder: Builder, node: list[Any]) -> torch.Tensor:
    _, name, dtype_name, shape, strides = node
    dtype = _DTYPES[dtype_name]
    size = math.prod(shape) * dtype.itemsize
    memory = builder.memory(name, size)
    if size and (builder.adopt or strides):
        view = torch.frombuffer(memory, dtype=dtype).view(shape)
        if not strides:
            return view
        return torch.empty_strided(shape, strides, dtype=dtype, device="cpu").copy_(view)
    tensor = torch.empty(shape, dtype=dtype, device="cpu")
    ctypes.memmove(tensor.data_ptr(), memory, size)
    return tensor


def build(builder: Builder, node: list[Any]) -> Any:
    tag, *rest = node
    if tag == "torch.dense":
        if node[1] not in builder.built:
            builder.built[node[1]] = _build_dense(builder, node)
        return builder.built[node[1]]
    if tag == "torch.Parameter":
        return torch.nn.Parameter(builder.build(rest[0]), rest[1])
    if tag == "torch.requires_grad":
        return builder.build(rest[0]).detach().requires_grad_()
    if tag == "torch.coo":
        indices, values = map(builder.build, rest[2:])
        return torch.sparse_coo_tensor(
            indices, values, rest[0], is_coalesced=rest[1], check_invariants=True
        )
    if tag == "torch.compressed" and rest[1] in _COMPRESSED:
        compressed, plain, values = map(builder.build, rest[2:])
        layout = getattr(torch, rest[1])
        return torch.sparse_compressed_tensor(
            compressed, plain, values, rest[0], layout=layout, check_invariants=True
        )
    if tag == "torch.per_tensor":
        return torch._make_per_tensor_quantized_tensor(*map(builder.build, rest))
    if tag == "torch.per_channel":
        return torch._make_per_channel_quantized_tensor(*map(builder.build, rest))
    makers: dict[str, Callable[[Any], Any]] = {
        "torch.Size": torch.Size,
        "torch.dtype": _DTYPES.__getitem__,
        "torch.device": torch.device,
    }
    if tag not in makers:
        raise ValueError(f"cannot restore a value of the kind {tag!r} here")
    return makers[tag](rest[0])
