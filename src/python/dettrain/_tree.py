"""A state as JSON and a list of tensors, and back. Nothing in the JSON names code to be run.

None, booleans, integers, floats and strings stand for themselves. Anything else is a list that
starts with a tag; _numpy.py and _torch.py have their own.
"""

from __future__ import annotations

import collections
import ctypes
import sys
from collections.abc import Callable, Collection
from typing import Any

from ._library import REPLICATED

_SCALARS = frozenset((type(None), bool, int, float, str))
_SEQUENCES: dict[type, str] = {list: "list", tuple: "tuple", set: "set", frozenset: "frozenset"}
_MAPPINGS: dict[type, str] = {
    dict: "dict",
    collections.OrderedDict: "OrderedDict",
    collections.Counter: "Counter",
}
_FACTORIES: dict[Any, str] = {dict: "dict", list: "list", set: "set", int: "int", float: "float"}
_BY_TAG: dict[str, Any] = {
    tag: kind for table in (_SEQUENCES, _MAPPINGS, _FACTORIES) for kind, tag in table.items()
}

# An address, and the object that keeps it valid, and whether it is on the GPU.
Located = tuple[int, object, bool]
Fetch = Callable[[], Located]


class Flattener:
    """Walks one state. The lists have an item for each tensor."""

    def __init__(self) -> None:
        self.layout: list[tuple[str, bytes, tuple[int, ...]]] = []  # name, dtype, shape
        self.addresses: list[int] = []
        self.traits = bytearray()
        self.fetchers: dict[int, Fetch] = {}  # by index, for those that need a copy first
        self.alive: list[object] = []
        self.seen: dict[Any, Any] = {}  # the nodes of tensors, which may be tied
        self.device: int | None = None  # the GPU that the library copies from
        self.trait = 0  # of what is being walked
        self._names: set[str] = {"__metadata__"}
        self._walkers: dict[type, Callable[[Flattener, Any, str], Any]] = {}

    def add(self, path: str, dtype: bytes, shape: tuple[int, ...], address: int, trait: int) -> str:
        """Returns the tensor's name: its path, unless that is taken or cannot be stored."""
        name = path or "state"
        if not (name.isascii() and name.isprintable()):
            name = name.replace("\0", "?").encode(errors="replace").decode()
        while name in self._names:
            name += "~"
        self._names.add(name)
        self.layout.append((name, dtype, shape))
        self.addresses.append(address)
        self.traits.append(self.trait | trait)
        return name

    def walk_state(self, state: Any, replicated: bool | Collection[Any]) -> Any:
        if isinstance(replicated, bool):
            self.trait = REPLICATED if replicated else 0
            return self.walk(state, "")
        if isinstance(replicated, str) or type(state) not in _MAPPINGS:
            raise TypeError("`replicated` is True, False, or a list of the keys of a dict")
        if missing := [key for key in replicated if key not in state]:
            raise KeyError(f"`replicated` names {missing[0]!r}, which is not in the state")
        node: list[Any] = [_MAPPINGS[type(state)], None]
        for key, value in state.items():
            self.trait = REPLICATED if key in replicated else 0
            node += (self.walk(key, "key"), self.walk(value, str(key)))
        return node

    def walk(self, value: Any, path: str) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        walker = self._walkers.get(kind)
        if walker is None:
            walker = self._walkers[kind] = _walker_for(kind, path)
        return walker(self, value, path)


def _walk_sequence(flat: Flattener, value: Any, path: str) -> Any:
    node = [_SEQUENCES[type(value)]]
    if _SCALARS.issuperset(map(type, value)):
        return [*node, *value]
    prefix = path and path + "."
    return node + [flat.walk(item, f"{prefix}{index}") for index, item in enumerate(value)]


def _walk_mapping(flat: Flattener, value: Any, path: str) -> Any:
    if type(value) is collections.defaultdict:
        if value.default_factory not in _FACTORIES:
            raise TypeError(f"cannot save {path or 'the state'}: its default_factory is code")
        node = ["defaultdict", _FACTORIES[value.default_factory]]
    else:
        # torch keeps its modules' versions here, and loads old layouts without them.
        node = [_MAPPINGS[type(value)], flat.walk(getattr(value, "_metadata", None), "metadata")]
    prefix = path and path + "."
    walk = flat.walk
    for key, item in value.items():
        node.append(key if type(key) in _SCALARS else walk(key, prefix + "key"))
        node.append(item if type(item) in _SCALARS else walk(item, f"{prefix}{key}"))
    return node


def _walk_bytes(flat: Flattener, value: bytes | bytearray, path: str) -> Any:
    held = ctypes.c_char_p(bytes(value))
    flat.alive.append(held)
    address = ctypes.cast(held, ctypes.c_void_p).value or 0
    return [type(value).__name__, flat.add(path, b"U8", (len(value),), address, 0)]


def _walker_for(kind: type, path: str) -> Callable[[Flattener, Any, str], Any]:
    if kind in _SEQUENCES:
        return _walk_sequence
    if kind in _MAPPINGS or kind is collections.defaultdict:
        return _walk_mapping
    if kind in (bytes, bytearray):
        return _walk_bytes
    if kind is complex:
        return lambda flat, value, path: ["complex", value.real, value.imag]
    walker = None
    if "torch" in sys.modules:
        from . import _torch

        walker = _torch.walker_for(kind)
    if not walker and "numpy" in sys.modules:
        from . import _numpy

        walker = _numpy.walker_for(kind)
    if walker:
        return walker
    advice = "; save its state_dict()" if hasattr(kind, "state_dict") else ""
    raise TypeError(f"cannot save {path or 'the state'}, of type {kind.__qualname__}{advice}")


class Builder:
    """Makes the values of one rank's nodes."""

    def __init__(self, tensors: dict[str, tuple[int, int]], adopt: bool = False) -> None:
        self.tensors = tensors  # by name: address and size
        self.adopt = adopt  # whether values may go on using that memory
        self.built: dict[str, Any] = {}  # by name, so that what was tied stays so
        self.build_sharded: Callable[[Any], Any] | None = None

    def memory(self, name: str, size: int | None = None) -> Any:
        address, stored = self.tensors[name]
        if size not in (None, stored):
            raise ValueError(f"the saved tensor {name} does not fit its description")
        return (ctypes.c_char * stored).from_address(address)

    def build(self, node: Any) -> Any:
        if type(node) is not list:
            return node
        tag = node[0]
        if tag in ("list", "tuple", "set", "frozenset"):
            return _BY_TAG[tag](map(self.build, node[1:]))
        if tag in ("dict", "OrderedDict", "Counter", "defaultdict"):
            return self._build_mapping(tag, node[1], node[2:])
        if tag in ("bytes", "bytearray"):
            return (bytes if tag == "bytes" else bytearray)(self.memory(node[1]))
        if tag == "complex":
            return complex(node[1], node[2])
        if tag == "torch.sharded" and self.build_sharded:
            return self.build_sharded(node)
        if tag.startswith("torch."):
            from . import _torch

            return _torch.build(self, node)
        if tag.startswith("numpy."):
            from . import _numpy

            return _numpy.build(self, node)
        raise ValueError(f"the save has a value of the unknown kind {tag!r}")

    def _build_mapping(self, tag: str, extra: Any, items: list[Any]) -> Any:
        defaults = tag == "defaultdict"
        value = collections.defaultdict(_BY_TAG[extra]) if defaults else _BY_TAG[tag]()
        if extra is not None and not defaults:
            value._metadata = self.build(extra)  # type: ignore[union-attr]
        for index in range(0, len(items), 2):
            value[self.build(items[index])] = self.build(items[index + 1])
        return value
