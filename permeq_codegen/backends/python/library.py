"""What a generated file needs besides its own code: imports, and run-time helpers.

The helpers are the top-level definitions of the modules in templates/runtime/.
"""

import ast
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ..render import TEMPLATES

_RUNTIME = TEMPLATES / "runtime"
_HEADING = "# What follows is shared run-time code, and the tables that it reads."


class _Definition(NamedTuple):
    line: int
    source: str
    needs: tuple[str, ...]
    needs_first: tuple[str, ...]  # those that run when it is defined


class Library:
    """Collects what one file uses."""

    def __init__(self) -> None:
        self._imports = {"__future__.annotations"}
        self._helpers: dict[str, _Definition] = {}
        self._hoisted: set[str] = set()
        self._values: dict[str, str] = {}

    def use(self, path: str) -> str:
        """The name of "math", "typing.Any" or the helper "pytorch.cells._repeat"."""
        module, _, name = path.rpartition(".")
        if not _is_runtime(module):
            self._imports.add(path)
        elif path not in self._helpers:
            self._helpers[path] = definition = _definitions(module)[name]
            for need in definition.needs:
                self.use(need)
        return name.rpartition(" as ")[2]

    def hoist(self, path: str) -> str:
        """The source of a helper that must stand ahead of the others."""
        self.use(path)
        if path in self._hoisted:
            return ""
        self._hoisted.add(path)
        return self._helpers[path].source

    def define(self, name: str, statement: str) -> str:
        """A statement that sets `name`, after the helpers and so able to call them."""
        self._values.setdefault(name, statement)
        return name

    def imports(self) -> str:
        """In the sections and the order that isort and ruff give them."""
        plain, members = set(), defaultdict(list)
        for path in self._imports:
            module, _, name = path.rpartition(".")
            if module and " as " not in path:
                members[module].append(name)
            else:
                plain.add(path)
        lines = {(_section(path), 0, path): f"import {path}" for path in plain}
        for module, names in members.items():
            names.sort(key=lambda name: (not name.isupper(), name))
            lines[_section(module), 1, module] = (
                f"from {module} import {', '.join(names)}"
            )
        sections = defaultdict(list)
        for key, line in sorted(lines.items()):
            sections[key[0]].append(f"{line}\n")
        return "\n".join(map("".join, sections.values()))

    def helpers(self) -> str:
        """Each module's helpers in their own order, the modules by first use."""
        modules = list(dict.fromkeys(path.rpartition(".")[0] for path in self._helpers))
        placed: dict[str, str] = {}

        def place(path: str) -> None:
            if path in self._helpers and path not in self._hoisted | placed.keys():
                for need in self._helpers[path].needs_first:
                    place(need)
                placed[path] = self._helpers[path].source

        def position(path: str) -> tuple[int, int]:
            return modules.index(path.rpartition(".")[0]), self._helpers[path].line

        for path in sorted(self._helpers, key=position):
            place(path)
        parts = [*placed.values(), *self._values.values()]
        heading = [_HEADING] * (len(parts) > 12)
        return "\n\n\n".join([*heading, *dict.fromkeys(parts)]) + "\n"


def _section(module: str) -> int:
    top = re.split(r"[. ]", module)[0]
    return -1 if top == "__future__" else top not in sys.stdlib_module_names


@cache
def _is_runtime(module: str) -> bool:
    return "." in module and (_RUNTIME / f"{module.replace('.', '/')}.py").is_file()


@cache
def _definitions(module: str) -> dict[str, _Definition]:
    text = (_RUNTIME / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    lines, nodes = text.splitlines(), ast.parse(text).body
    paths = dict(pair for node in nodes for pair in _bound_names(node, module))

    def needs(*roots: ast.AST) -> tuple[str, ...]:
        names = (n.id for r in roots for n in ast.walk(r) if isinstance(n, ast.Name))
        return tuple(paths[name] for name in dict.fromkeys(names) if name in paths)

    found, end = {}, 0
    for node in nodes:
        # The comments since the last statement belong to this one.
        start, end = end, node.end_lineno or 0
        source = "\n".join(lines[start:end]).strip()
        at_once: list[ast.AST] = [node]
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            at_once = [*node.decorator_list, *getattr(node, "bases", ())]
        if not isinstance(node, ast.Import | ast.ImportFrom):
            for name, path in _bound_names(node, module):
                first = tuple(need for need in needs(*at_once) if need != path)
                found[name] = _Definition(start, source, needs(node), first)
    return found


def _bound_names(node: ast.stmt, module: str) -> Iterator[tuple[str, str]]:
    """Each name that a top-level statement binds, with the path that `use` takes."""
    match node:
        case ast.Import(names=aliases):
            for alias in aliases:
                renamed = f" as {alias.asname}" if alias.asname else ""
                yield alias.asname or alias.name, alias.name + renamed
        case ast.ImportFrom(module=origin, names=aliases, level=level):
            package = module.split(".")[:-level] if level else []
            for alias in aliases:
                yield alias.name, ".".join([*package, origin or "", alias.name])
        case (
            ast.FunctionDef(name=name)
            | ast.ClassDef(name=name)
            | ast.Assign(targets=[ast.Name(id=name)])
            | ast.AnnAssign(target=ast.Name(id=name))
        ):
            yield name, f"{module}.{name}"
