"""The shared C++ of templates/runtime/native/, as one text."""

from ..render import TEMPLATES

_FOLDER = TEMPLATES / "runtime" / "native"
_LIGHT = "<array>", "<cstdint>"


def runtime_source(*roots: str) -> tuple[str, str]:
    """The standard includes, and then each root after the headers that it includes."""
    includes: set[str] = set()
    bodies: dict[str, str] = {}

    def add(name: str) -> None:
        head, _, body = (_FOLDER / name).read_text("utf-8").partition("#pragma once\n")
        lines = body.splitlines()
        while not lines[0] or lines[0].startswith("#include"):
            line = lines.pop(0)
            if "<" in line:
                includes.add(line)
            elif line and (needed := line.split('"')[1]) not in bodies:
                add(needed)
        bodies[name] = "\n".join([f"// ---- {head[3:]}", *lines])

    for root in roots:
        if root not in bodies:
            add(root)
    return "\n".join(sorted(includes)), "\n\n".join(bodies.values())


def runtime_text(*roots: str) -> str:
    """A layer's kernels compile faster without most of the standard library."""
    includes, body = runtime_source(*roots)
    light = [line for line in includes.splitlines() if line[9:] in _LIGHT]
    others = [line for line in includes.splitlines() if line not in light]
    return "\n".join([*light, "#ifndef PERMEQ_LAYER_ONLY", *others, "#endif", "", body])
