"""Partition diagrams in TikZ: outputs above, inputs below, each block joined."""

from itertools import pairwise, product

from ...core import Op

# In em. The template's styles draw on a grid of this size.
NODE_SPACING = 1.1
ROW_DISTANCE = 1.3


def diagram(op: Op) -> str:
    """The paths of one picture. Node x counts axes from 0, and y is 1 for outputs."""
    edges, nodes = [], []
    for variable, role in op.roles.items():
        above = [x for x, v in enumerate(op.output_variables) if v == variable]
        below = [x for x, v in enumerate(op.input_variables) if v == variable]
        path = [_arc(left, right, 1) for left, right in pairwise(above)]
        path += [_arc(left, right, 0) for left, right in pairwise(below)]
        if above and below:
            top, bottom = min(product(above, below), key=lambda p: abs(p[0] - p[1]))
            path.append(f"({top},1) -- ({bottom},0)")
        if path:
            edges.append(rf"\draw[{role}] {' '.join(path)};")
        points = [(x, 1) for x in above] + [(x, 0) for x in below]
        nodes += [f"({x},{y}) node[{role} axis] {{}}" for x, y in points]
    # Nodes come last, to cover the ends of the lines.
    return " ".join([*edges, rf"\path {' '.join(nodes)};"])


def _arc(left: int, right: int, y: int) -> str:
    """Neighbours are joined directly. Other lines bend round the nodes between."""
    if right == left + 1:
        return f"({left},{y}) -- ({right},{y})"
    depth = min(0.6, 0.15 + 0.15 * (right - left))
    inner = f"{abs(y - depth):.2f}"
    controls = f"({left + 0.4:g},{inner}) and ({right - 0.4:g},{inner})"
    return f"({left},{y}) .. controls {controls} .. ({right},{y})"
