"""libdettrain, as dettrain.h and dettrain/*.h declare it."""

from __future__ import annotations

import ctypes
import functools
import os
from ctypes import (
    POINTER,
    c_bool,
    c_char_p,
    c_double,
    c_int,
    c_int64,
    c_size_t,
    c_uint32,
    c_void_p,
)
from typing import Any

GLOBAL, LOCAL = 0, 1
SAVE_KEEP = 1
REPLICATED, ON_GPU, INDIRECT = 1, 2, 4
FAILED, BAD_INPUT, INVALID_HPARAMS = 0, 1, 2
TRAIN, VALIDATE, CHECKPOINT, TERMINATE = range(4)
DIMS_MAX = 8

SONAME = "libdettrain.so.0"


class Error(RuntimeError):
    """A call into libdettrain failed."""


class Info(ctypes.Structure):
    _fields_ = (
        *((name, c_int) for name in ("rank", "size", "local_rank", "local_size")),
        *((name, c_int) for name in ("cross_rank", "cross_size", "device", "trial_id", "attempt")),
        ("seed", c_uint32),
        ("test", c_bool),
        ("trial_dir", c_char_p),
        ("managed", c_bool),
    )


class Metric(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


class Tensor(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("dtype", c_char_p),
        ("dims", c_int),
        ("shape", c_int64 * DIMS_MAX),
        ("data", c_void_p),
    )


class State(ctypes.Structure):
    _fields_ = (
        ("step", c_int64),
        ("tensors", POINTER(Tensor)),
        ("tensor_count", c_size_t),
        ("note", c_char_p),
    )


Locate = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, POINTER(c_bool))
Borrow = ctypes.CFUNCTYPE(c_void_p, c_void_p, POINTER(c_size_t))


class SaveOptions(ctypes.Structure):
    _fields_ = (
        ("flags", c_int),
        ("traits", c_char_p),
        ("context", c_void_p),
        ("copy", c_void_p),
        ("locate", Locate),
        ("device", c_int),
        ("stream", c_void_p),
        ("borrow", Borrow),
        ("side_stream", c_void_p),
    )


class Origin(ctypes.Structure):
    _fields_ = (("step", c_int64), ("ranks", c_int), ("foreign", c_bool), ("directory", c_char_p))


class Shard(ctypes.Structure):
    _fields_ = (
        ("records", c_int64),
        ("global_batch_size", c_int64),
        ("rank", c_int),
        ("size", c_int),
        ("shuffle", c_bool),
        ("seed", c_uint32),
    )


class Course(ctypes.Structure):
    _fields_ = (
        ("records", c_int64),
        ("global_batch_size", c_int64),
        ("default_epochs", c_int64),
        ("test", c_bool),
    )


class Workload(ctypes.Structure):
    _fields_ = (("kind", c_int), ("step", c_int64), ("until", c_int64), ("save_flags", c_int))


# Without "dettrain_": the result, then the arguments.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "init": (c_void_p,),
    "close": (None, c_void_p),
    "error": (c_char_p,),
    "info": (POINTER(Info), c_void_p),
    "hparams": (c_void_p, c_void_p),
    "config": (c_void_p, c_void_p),
    "to_json": (c_void_p, c_void_p),
    "barrier": (c_int, c_void_p, c_int),
    "broadcast": (c_int, c_void_p, c_int, c_void_p, c_size_t),
    "gather": (c_int, c_void_p, c_int, c_void_p, c_size_t, c_void_p),
    "allgather": (c_int, c_void_p, c_int, c_void_p, c_size_t, c_void_p),
    "report": (c_int, c_void_p, c_char_p, c_int64, c_void_p, c_size_t),
    "set_total_steps": (c_int, c_void_p, c_int64),
    "tensor_bytes": (c_int64, POINTER(Tensor)),
    "save_with": (c_int, c_void_p, POINTER(State), POINTER(SaveOptions)),
    "directory_begin": (c_char_p, c_void_p, c_int64),
    "directory_commit": (c_int, c_void_p, c_int),
    "origin": (c_int, c_void_p, POINTER(Origin)),
    "restore_rank": (c_int, c_void_p, c_int, POINTER(State)),
    "adopt_restored": (c_bool, c_void_p, c_size_t),
    "should_stop": (c_int, c_void_p),
    "shield_helper": (None, c_int),
    "give_up": (None, c_void_p, c_int, c_char_p),
    "shard_steps_per_epoch": (c_int64, POINTER(Shard)),
    "shard_capacity": (c_int64, POINTER(Shard)),
    "shard_global_count": (c_int64, POINTER(Shard), c_int64),
    "shard_batch": (c_int64, POINTER(Shard), c_int64, POINTER(c_int64)),
    "sequencer_create": (c_void_p, c_void_p, POINTER(Course)),
    "sequencer_destroy": (None, c_void_p),
    "sequencer_total_steps": (c_int64, c_void_p),
    "sequencer_next": (Workload, c_void_p),
    "sequencer_trained": (None, c_void_p, c_int64),
    "sequencer_validated": (None, c_void_p, c_double),
    "sequencer_saved": (None, c_void_p),
    "sequencer_stop": (None, c_void_p),
    "sequencer_note": (c_void_p, c_void_p),
    "sequencer_resume": (c_int, c_void_p, c_int64, c_char_p),
}

# These come at every step and do not wait for other ranks. Giving up the GIL would cost them more
# than they take, and up to 5 ms to get it back from a busy thread. So would converting arguments:
# their callers pass ctypes values.
_AT_EVERY_STEP = ("report", "should_stop")


def _candidates() -> list[str]:
    here = os.path.dirname(os.path.abspath(__file__))
    # By the path that it was imported under, which in a build tree goes through a link.
    prefix = os.path.normpath(os.path.join(here, "../../../.."))
    machine = os.uname().machine
    directories = (".libs", "lib", "lib64", f"lib/{machine}-linux-gnu", ".")
    beside_agent = [os.path.join(prefix, name, SONAME) for name in directories]
    paths = [os.path.join(here, "libdettrain.so"), *beside_agent]
    return [*filter(os.path.exists, paths), SONAME]


class Library:
    """Has an attribute for each of the prototypes."""

    def __init__(self) -> None:
        path = _candidates()[0]
        try:
            plain, quick = ctypes.CDLL(path), ctypes.PyDLL(path)
        except OSError as error:
            raise Error(f"cannot load libdettrain: {error}") from None
        for name, (result, *arguments) in _PROTOTYPES.items():
            function = (quick if name in _AT_EVERY_STEP else plain)[f"dettrain_{name}"]
            if name not in _AT_EVERY_STEP:
                function.restype, function.argtypes = result, arguments
            setattr(self, name, function)
        self.free = ctypes.CDLL(None)["free"]
        self.free.restype, self.free.argtypes = None, [c_void_p]


@functools.cache
def library() -> Any:
    return Library()


def last_error() -> Error:
    return Error(library().error().decode(errors="replace"))


def check(result: int) -> int:
    if result < 0:
        raise last_error()
    return result


def take_text(address: int | None) -> str:
    """Text that the library has left for its caller to free."""
    if not address:
        raise last_error()
    text = ctypes.string_at(address).decode()
    library().free(address)
    return text
