"""Passing states to and from the library."""

from __future__ import annotations

import array
import ctypes
import json
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from ._library import (
    SAVE_KEEP,
    Borrow,
    Error,
    Locate,
    SaveOptions,
    State,
    Tensor,
    check,
    library,
)
from ._tree import Builder, Flattener

if TYPE_CHECKING:
    from ._cuda import Lender

_FORMAT = 1
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def to_text(value: Any) -> str:
    """For a message, where tensors have no place."""
    flat = Flattener()
    tree = flat.walk(value, "")
    blobs = {}
    for index, (name, dtype, shape) in enumerate(flat.layout):
        if flat.traits[index]:
            raise TypeError(f"cannot send {name}: make it contiguous, on the CPU")
        size = library().tensor_bytes(Tensor(b"", dtype, len(shape), tuple(shape)))
        blobs[name] = ctypes.string_at(flat.addresses[index], size).hex() if size else ""
    return _encode([tree, blobs])


def from_text(text: bytes) -> Any:
    tree, blobs = json.loads(text)
    held = {name: ctypes.create_string_buffer(bytes.fromhex(blob)) for name, blob in blobs.items()}
    tensors = {name: (ctypes.addressof(data), len(data) - 1) for name, data in held.items()}
    return Builder(tensors).build(tree)


class Saver:
    """Keeps the tensors' descriptions, of which only the addresses change between most saves."""

    def __init__(self) -> None:
        self._layout: list[Any] = []
        self._tensors = (Tensor * 0)()
        self._lender: Lender | None = None
        self._flat = Flattener()
        self._fetched: object = None
        self._failure: BaseException | None = None
        self._options = SaveOptions(locate=Locate(self._locate), borrow=Borrow(self._borrow))

    # An exception cannot pass through the library, so it is raised once that has returned.
    def _locate(self, _: object, index: int, on_gpu: Any) -> int | None:
        try:
            self._fetched = None
            address, self._fetched, on_gpu[0] = self._flat.fetchers[index]()
        except BaseException as failure:
            self._failure = failure
            return None
        return address

    def _borrow(self, _: object, size: Any) -> int | None:
        try:
            return self._lender.lend(size) if self._lender else None
        except BaseException as failure:
            self._failure = failure
            return None

    def _describe(self, flat: Flattener) -> None:
        if flat.layout != self._layout:
            tensors = [
                Tensor(name.encode(), dtype, len(shape), tuple(shape))
                for name, dtype, shape in flat.layout
            ]
            self._tensors = (Tensor * len(tensors))(*tensors)
            self._layout = flat.layout
        if flat.layout:
            words = memoryview(self._tensors).cast("B").cast("Q")
            words[Tensor.data.offset // 8 :: ctypes.sizeof(Tensor) // 8] = array.array(
                "Q", flat.addresses
            )
        self._options.traits = bytes(flat.traits)
        if flat.device is not None:
            from ._cuda import Lender

            self._lender = self._lender or Lender(flat.device)
            self._lender.describe(self._options)
            self._options.device = flat.device

    def save(
        self,
        handle: ctypes.c_void_p,
        step: int,
        state: Any,
        replicated: bool | Collection[Any],
        keep: bool,
        before_copy: Callable[[], None],
    ) -> None:
        flat = self._flat = Flattener()
        try:
            tree = flat.walk_state(state, replicated)
            note = _encode({"python": _FORMAT, "replicated": bool(replicated), "state": tree})
            self._describe(flat)
            self._options.flags = SAVE_KEEP if keep else 0
            described = State(step, self._tensors, len(flat.layout), note.encode())
            before_copy()
            result = library().save_with(handle, described, self._options)
            if self._failure:
                raise self._failure
            check(result)
        finally:
            self._flat = Flattener()
            self._fetched = self._failure = None
            if self._lender:
                self._lender.take_back()


def read_rank(handle: ctypes.c_void_p, rank: int) -> tuple[dict[str, Any], Builder]:
    """The rank's note, and a builder over its tensors."""
    state = State()
    check(library().restore_rank(handle, rank, state))
    tensors = {
        tensor.name.decode(): (tensor.data, library().tensor_bytes(tensor))
        for tensor in state.tensors[: state.tensor_count]
    }
    if not (state.note or b"").startswith(b'{"python":'):
        raise Error(f"rank {rank}'s part of the save was not made by run.save()")
    note = json.loads(state.note)
    if note["python"] > _FORMAT:
        raise Error("the save was made by a newer dettrain")
    return note, Builder(tensors)


def restore(handle: ctypes.c_void_p, rank: int, saved_ranks: int, mesh: Any) -> tuple[Any, bool]:
    """Returns the rank's state, and whether any of it was declared replicated or is sharded."""
    note, builder = read_rank(handle, rank)
    size = sum(size for _, size in builder.tensors.values())
    builder.adopt = library().adopt_restored(handle, size)
    resharders: list[Any] = []

    def read_other(other: int) -> tuple[Any, Builder]:
        its_note, its_builder = read_rank(handle, other)
        return its_note["state"], its_builder

    def build_sharded(node: Any) -> Any:
        from ._sharded import Resharder

        if not resharders:
            resharders.append(Resharder(builder, read_other, saved_ranks, mesh))
        return resharders[0].build(node)

    builder.build_sharded = build_sharded
    try:
        return builder.build(note["state"]), note["replicated"] or bool(resharders)
    finally:
        # The cycle through it would keep every tensor alive until the next collection.
        builder.build_sharded = None
        resharders.clear()
