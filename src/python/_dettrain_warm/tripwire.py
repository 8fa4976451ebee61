"""Gets control just before a module reaches a given line, with no frame of ours below it.

A trace function can do that, but makes all the imports above that line much slower. So the name
that the last of them binds is given a placeholder, and tracing starts when that is dropped.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType
    from typing import Any

    from .rule import Outline


class Placeholder:
    def __init__(self, on_replaced: Callable[[], None]) -> None:
        self._on_replaced = on_replaced

    def __del__(self) -> None:
        self._on_replaced()


class Tripwires:
    def __init__(self, on_reached: Callable[[FrameType], None]) -> None:
        self._on_reached = on_reached
        self._expected: tuple[CodeType, Outline] | None = None
        self._armed: dict[FrameType, Outline] = {}
        self._traced: set[FrameType] = set()
        self._tracing = False

    def expect(self, code: CodeType, outline: Outline) -> None:
        """`code`, a module's, is about to run."""
        self._expected = code, outline
        self._update_tracing()

    def someone_else_traces(self) -> bool:
        return sys.gettrace() not in (None, self._on_call)

    def clear(self, reached: FrameType | None) -> bool:
        """Returns whether no module has got past its line. `reached` has not begun its own."""
        in_time = all(
            frame is reached or frame.f_lineno < (outline.stop_line or 0)
            for frame, outline in self._armed.items()
        )
        armed, self._armed = self._armed, {}
        for frame, outline in armed.items():
            frame.f_trace = None
            if isinstance(frame.f_globals.get(outline.last_import or ""), Placeholder):
                del frame.f_globals[outline.last_import or ""]
        self._expected = None
        self._traced.clear()
        self._update_tracing()
        return in_time

    def _update_tracing(self) -> None:
        wanted = bool(self._expected or self._traced)
        if wanted != self._tracing and not self.someone_else_traces():
            sys.settrace(self._on_call if wanted else None)
        self._tracing = wanted

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not self._expected or frame.f_code is not self._expected[0]:
            return None
        outline = self._armed[frame] = self._expected[1]
        self._expected = None
        name = outline.last_import
        if name and name not in frame.f_globals:
            frame.f_globals[name] = Placeholder(lambda: self._on_replaced(frame, name))
        else:
            self._traced.add(frame)
        self._update_tracing()
        # Before Python 3.10, a trace function that is not called freezes the line number.
        return self._on_line if frame in self._traced else None

    def _on_replaced(self, frame: FrameType, name: str) -> None:
        if frame not in self._armed:
            return
        if name in frame.f_globals:
            # To where it would be without the placeholder.
            frame.f_globals[name] = frame.f_globals.pop(name)
        self._traced.add(frame)
        self._update_tracing()
        frame.f_trace = self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> None:
        outline = self._armed.get(frame)
        if outline and event == "line" and frame.f_lineno >= (outline.stop_line or 0):
            self._on_reached(frame)
