"""Rank 0's reports. Those with values on a GPU wait here until the GPU has got that far."""

from __future__ import annotations

import collections
import ctypes
import operator
import sys
from collections.abc import Mapping
from typing import Any

from ._library import Metric, last_error, library

_FORMS_MAX = 256
_PLAIN = (float, int, bool)


class _Form:
    """The arguments for one group and set of names, which are made once."""

    def __init__(self, handle: ctypes.c_void_p, group: str, names: tuple[str, ...]) -> None:
        for name in (group, *names):
            if not isinstance(name, str) or "\0" in name:
                raise TypeError(f"a group or metric needs text as its name, not {name!r}")
        self.group = group.encode()
        self.names = names
        self.metrics = (Metric * len(names))(*(Metric(name.encode()) for name in names))
        self.step = ctypes.c_int64()
        self.arguments = (handle, self.group, self.step, self.metrics, ctypes.c_size_t(len(names)))
        self.values: Any = memoryview(self.metrics).cast("B").cast("d")[1::2] if names else []


def _number(name: str, value: Any) -> float:
    try:
        return float(value.item() if hasattr(value, "item") else value.__float__())
    except (AttributeError, TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"the metric {name} must be one number, not {value!r:.200}") from error


def _start_copy(name: str, value: Any) -> Any:
    if not getattr(value, "is_cuda", False):
        return _number(name, value)
    if value.numel() != 1:
        raise TypeError(f"the metric {name} must be one number, not {tuple(value.shape)} of them")
    return value.detach().to("cpu", non_blocking=True)


class Reports:
    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle
        self._send = library().report
        self._forms: dict[tuple[str, ...], _Form] = {}
        self._waiting: collections.deque[tuple[_Form, int, list[Any], list[Any]]]
        self._waiting = collections.deque()

    def add(self, step: int, metrics: Mapping[str, Any], group: str) -> None:
        key = (group, *metrics)
        form = self._forms.get(key)
        if form is None:
            if len(self._forms) == _FORMS_MAX:
                self._forms.clear()
            form = self._forms[key] = _Form(self._handle, group, key[1:])
        if self._waiting:
            return self._defer(form, step, metrics)
        values = form.values
        for index, value in enumerate(metrics.values()):
            if type(value) in _PLAIN:
                values[index] = value
            elif getattr(value, "is_cuda", False):
                return self._defer(form, step, metrics)
            else:
                values[index] = _number(form.names[index], value)
        form.step.value = step
        if self._send(*form.arguments) < 0:
            raise last_error()
        return None

    def _defer(self, form: _Form, step: int, metrics: Mapping[str, Any]) -> None:
        cuda = sys.modules["torch"].cuda
        copies = [_start_copy(name, value) for name, value in metrics.items()]
        devices = {value.device for value in metrics.values() if getattr(value, "is_cuda", False)}
        events = [cuda.current_stream(device).record_event() for device in devices]
        self._waiting.append((form, operator.index(step), copies, events))
        self.flush(wait=form.group == b"validation")

    def flush(self, wait: bool = True) -> None:
        while self._waiting:
            form, step, copies, events = self._waiting[0]
            for event in events:
                if wait:
                    event.synchronize()
                elif not event.query():
                    return
            self._waiting.popleft()
            for index, value in enumerate(copies):
                form.values[index] = _number(form.names[index], value)
            form.step.value = step
            if self._send(*form.arguments) < 0:
                raise last_error()
