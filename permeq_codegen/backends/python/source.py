"""What all generated Python shares: wrapped prose, black, and the class name."""

import ast
import builtins
import re
import textwrap
from functools import lru_cache

from ...errors import PermeqError
from .overflow import join_literals, lift_comments, split_literals

CLASS_SLOT = "_ClassName_"  # a placeholder, until the real name is known not to collide
_BEFORE_DEFINITION = re.compile(r"(?<=\S\n)\n\n(?=def |class )")
_TABLE_ROWS = re.compile(r"(?<=[{(\[]\n)(?: {4}.*\n)+(?=[})\]]  # fmt: skip)")


def format_python(source: str, line_length: int) -> str:
    """`source` as black leaves it, with overlong prose and messages wrapped as well."""
    pieces = _BEFORE_DEFINITION.split(source)
    return "\n\n".join(_formatted(piece, line_length) for piece in pieces)


@lru_cache(maxsize=4096)  # most of a file is helpers that the last one had too
def _formatted(source: str, line_length: int) -> str:
    import black

    mode = black.Mode({black.mode.TargetVersion.PY310}, line_length)
    # black would leave the rows of tables as they are, after parsing them at length.
    rows = iter(_TABLE_ROWS.findall(source))
    text = join_literals(_TABLE_ROWS.sub("    _ROWS_,\n", source))
    text = black.format_str(lift_comments(text, line_length), mode=mode)
    text = re.sub(r" +_ROWS_,\n", lambda _: next(rows), text)
    return split_literals(_wrap_prose(text, line_length), line_length)


def fits(source: str, line_length: int) -> bool:
    return max(map(len, source.splitlines()), default=0) <= line_length


def wrap(text: str, width: int, first: str = "", rest: str | None = None) -> list[str]:
    """Lines of at most `width`, broken at spaces only, after the given prefixes."""
    return textwrap.wrap(
        text,
        width,
        initial_indent=first,
        subsequent_indent=first if rest is None else rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _wrap_prose(source: str, width: int) -> str:
    """black leaves long comment and docstring lines alone, so break them here."""
    lines = []
    in_docstring = False
    for line in source.splitlines():
        text = line.lstrip()
        indent = line[: len(line) - len(text)]
        is_prose = in_docstring or text.startswith('"""')
        if is_prose and text.count('"""') == 1:
            in_docstring = not in_docstring
        if len(line) <= width:
            lines.append(line)
        elif is_prose:
            lines += wrap(text, width, indent)
        elif text.startswith("# "):
            lines += wrap(text[2:], width, indent + "# ")
        else:
            lines.append(line)
    return "\n".join(lines) + "\n"


def check_class_name(class_name: str, source: str) -> None:
    """Refuse a name that `source`, rendered with another class name, already uses."""
    taken = hasattr(builtins, class_name) or class_name.startswith("__")
    if not taken and re.search(rf"\b{re.escape(class_name)}\b", source):
        taken = class_name in _names(ast.parse(source))
    if taken:
        raise PermeqError(
            f"class-name {class_name!r} collides with a name that Python or the "
            "generated file already uses; choose another"
        )


def _names(tree: ast.AST) -> set[str]:
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names
