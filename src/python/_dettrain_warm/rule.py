"""Which statements of the user's own modules may be part of a head: those that give the same
result whenever they run. They import, define and assign, and call only what is listed here."""

from __future__ import annotations

import _ast
import _warnings
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

STEADY_FUNCTIONS = frozenset(
    """
    bool dict float frozenset getattr hasattr int isinstance len list max min print range set sorted
    str tuple Exception ImportError RuntimeError ValueError
    os.environ.get os.environ.pop os.environ.setdefault os.environ.update os.getenv os.getcwd
    os.path.abspath os.path.basename os.path.dirname os.path.expanduser os.path.join
    os.path.normpath os.path.realpath Path pathlib.Path sys.path.append sys.path.extend
    sys.path.insert sys.exit
    logging.getLogger logging.get_logger get_logger getLogger
    warnings.filterwarnings warnings.simplefilter warnings.warn matplotlib.use
    NewType ParamSpec TypeVar typing.NewType typing.TypeVar namedtuple collections.namedtuple
    field dataclasses.field auto enum.auto partial functools.partial re.compile
    check_min_version require_version
    """.split()  # noqa: SIM905
)
# Of a literal, or of what one of those functions returned.
STEADY_METHODS = frozenset(
    "absolute format join lower resolve split startswith strip upper".split()  # noqa: SIM905
)
# Where those functions come from. One of the same name from elsewhere may do anything.
THEIR_PACKAGES = frozenset(
    """
    accelerate collections dataclasses diffusers enum functools logging matplotlib os pathlib re sys
    transformers typing typing_extensions warnings
    """.split()  # noqa: SIM905
)
FOLLOW_LINKS = ("os.path.realpath", "resolve")
ATTEMPTS_OWN = frozenset(["argv", "orig_argv", "stdin"])


def dotted_name(node: Any) -> str | None:
    if isinstance(node, _ast.Attribute):
        base = dotted_name(node.value)
        return base and f"{base}.{node.attr}"
    return node.id if isinstance(node, _ast.Name) else None


def is_main_guard(node: Any) -> bool:
    test = node.test if isinstance(node, _ast.If) else None
    return (
        isinstance(test, _ast.Compare)
        and dotted_name(test.left) == "__name__"
        and isinstance(test.ops[0], _ast.Eq)
        and getattr(test.comparators[0], "value", None) == "__main__"
    )


def evaluated_parts(node: Any) -> Iterator[Any]:
    """The nodes right below `node` that run when it does."""
    for field in node._fields:
        value = getattr(node, field, None)
        if field == "body" and isinstance(
            node, (_ast.FunctionDef, _ast.AsyncFunctionDef, _ast.Lambda)
        ):
            continue
        for part in value if isinstance(value, list) else [value]:
            if field == "decorator_list" and isinstance(part, _ast.Call):
                yield from evaluated_parts(part)
            elif isinstance(part, _ast.AST):
                yield part


def foreign_names(node: Any) -> Iterator[str]:
    """Those that it defines, or imports from other than THEIR_PACKAGES."""
    if isinstance(node, (_ast.FunctionDef, _ast.ClassDef)):
        yield node.name
    elif isinstance(node, _ast.ImportFrom):
        if node.level or str(node.module).partition(".")[0] not in THEIR_PACKAGES:
            for name in names_in(node):
                yield from ("get_logger", "getLogger") if name == "*" else [name]
    else:
        for part in evaluated_parts(node):
            yield from foreign_names(part)


def is_near_own_file(node: Any) -> bool:
    """Whether a path is just the module's, or a directory above. Another may be a link that an
    attempt moves, as to its newest checkpoint."""
    if isinstance(node, _ast.Name):
        return node.id in ("__file__", "os", "Path", "pathlib")
    if isinstance(value := getattr(node, "value", None), str):
        return not value.strip("./")
    return all(map(is_near_own_file, evaluated_parts(node)))


def is_steady(node: Any, foreign: set[str]) -> bool:
    if isinstance(node, _ast.Call):
        name = dotted_name(node.func)
        method = None if name else getattr(node.func, "attr", None)
        if name not in STEADY_FUNCTIONS and method not in STEADY_METHODS:
            return False
        if name and name.partition(".")[0] in foreign:
            return False
        if (name or method) in FOLLOW_LINKS and not is_near_own_file(node):
            return False
    if isinstance(node, (_ast.While, _ast.With)):
        return False
    if getattr(node, "name" if isinstance(node, _ast.alias) else "attr", None) in ATTEMPTS_OWN:
        return False
    return all(is_steady(part, foreign) for part in evaluated_parts(node))


def first_line(node: Any) -> int:
    return int(min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]))


def names_in(node: Any) -> Iterator[str]:
    """At least those that it binds."""
    if isinstance(node, _ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif name := getattr(node, "id", None) or getattr(node, "name", None):
        yield name if isinstance(name, str) else ""
    for part in evaluated_parts(node):
        yield from names_in(part)


def parse(source: bytes, path: str) -> Any:
    """Without warnings: Python gives those itself."""
    filters: Any = getattr(sys.modules.get("warnings"), "filters", _warnings.filters)
    filters.insert(0, ("ignore", None, Warning, None, 0))
    try:
        return compile(source, path, "exec", _ast.PyCF_ONLY_AST, dont_inherit=True)
    finally:
        del filters[0]


class Outline:
    """Where a module stops being steady."""

    def __init__(self, source: bytes, path: str, is_main: bool) -> None:
        self.source = source
        self.stop_line: int | None = None
        # The last name that an import above the stop binds for the first time: see tripwire.py.
        self.last_import: str | None = None

        tree = parse(source, path)
        foreign: set[str] = set()
        for node in tree.body:
            foreign.update(foreign_names(node))
            skipped = not is_main and is_main_guard(node) and not node.orelse
            if not skipped and not is_steady(node, foreign):
                self.stop_line = first_line(node)
                self._find_last_import(tree.body, self.stop_line, path)
                break

    def _find_last_import(self, statements: list[Any], stop_line: int, path: str) -> None:
        seen: set[str] = set()
        for node in statements:
            if node.end_lineno >= stop_line:
                return
            for name in names_in(node):
                # A package must not seem to have a submodule before that is imported.
                sibling = os.path.join(os.path.dirname(path), name)
                is_submodule = path.endswith("__init__.py") and (
                    os.path.exists(sibling) or os.path.exists(sibling + ".py")
                )
                is_import = isinstance(node, (_ast.Import, _ast.ImportFrom))
                if is_import and name not in seen and "*" not in {name, *seen} and not is_submodule:
                    self.last_import = name
                seen.add(name)
