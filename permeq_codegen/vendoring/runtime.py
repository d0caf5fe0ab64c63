"""Where the module lies that a file names with --runtime."""

import os
from pathlib import Path


def runtime_places(name: str, file: Path) -> list[Path]:
    """One place for a relative name; an absolute one may start in any folder above."""
    folders = list(Path(os.path.abspath(file)).parents)
    if dots := len(name) - len(name.lstrip(".")):
        folders = folders[dots - 1 : dots]
    relative = name[dots:].replace(".", "/")
    return [folder / f"{relative}.py" for folder in folders]
