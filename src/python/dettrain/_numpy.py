"""NumPy's values in a state: see _tree.py. A dtype that safetensors lacks is stored as bytes."""

from __future__ import annotations

import ast
import sys
from collections.abc import Callable
from typing import Any

import numpy
from numpy.lib import format as npy

from ._library import DIMS_MAX, INDIRECT
from ._tree import Builder, Flattener, Located

_DTYPES = {"|b1": b"BOOL", "|i1": b"I8", "|u1": b"U8", "<c8": b"C64"} | {
    f"<{kind}{size}": f"{kind.upper()}{size * 8}".encode() for kind in "iuf" for size in (2, 4, 8)
}


def _describe(dtype: numpy.dtype[Any], path: str) -> str:
    if dtype.hasobject:
        raise TypeError(f"cannot save {path}: its dtype {dtype} holds Python objects")
    extension = dtype.type.__module__ == "ml_dtypes"
    return repr(dtype.name if extension else npy.dtype_to_descr(dtype))


def _dtype_of(description: str) -> numpy.dtype[Any]:
    parsed = ast.literal_eval(description)
    if isinstance(parsed, str) and parsed[0] not in "<>|" and "ml_dtypes" not in sys.modules:
        __import__("ml_dtypes")
    dtype: numpy.dtype[Any] = npy.descr_to_dtype(parsed)
    if dtype.hasobject:
        raise ValueError("the save has an array of Python objects")
    return dtype


def _walk_array(flat: Flattener, array: numpy.ndarray[Any, Any], path: str) -> Any:
    description = _describe(array.dtype, path)
    key = (array.ctypes.data, description, array.shape, array.strides)
    if array.size and key in flat.seen:
        return flat.seen[key]

    def fetch() -> Located:
        copy = numpy.ascontiguousarray(array)
        return copy.ctypes.data, copy, False

    direct = array.flags.c_contiguous
    if not direct:
        flat.fetchers[len(flat.layout)] = fetch
    dtype = _DTYPES.get(array.dtype.str) if array.ndim <= DIMS_MAX else None
    shape = array.shape if dtype else (array.nbytes,)
    name = flat.add(path, dtype or b"U8", shape, key[0], 0 if direct else INDIRECT)
    order = "F" if array.flags.f_contiguous and not direct else "C"
    node = flat.seen[key] = ["numpy.array", name, description, array.shape, order]
    return node


def _walk_scalar(flat: Flattener, value: numpy.generic, path: str) -> Any:
    array = numpy.asarray(value)
    return ["numpy.scalar", _describe(array.dtype, path), array.tobytes().hex()]


def walker_for(kind: type) -> Callable[[Flattener, Any, str], Any] | None:
    if kind is numpy.ndarray:
        return _walk_array
    return _walk_scalar if issubclass(kind, numpy.generic) else None


def build(builder: Builder, node: list[Any]) -> Any:
    if node[0] == "numpy.scalar":
        return numpy.ndarray((), _dtype_of(node[1]), bytes.fromhex(node[2]))[()]
    _, name, description, shape, order = node
    if name not in builder.built:
        view = numpy.ndarray(shape, _dtype_of(description), builder.memory(name))
        builder.built[name] = view if builder.adopt and view.size else view.copy(order)
    return builder.built[name]
