"""Partition diagrams in TikZ: outputs above, inputs below, each block joined."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, product

from ...core import Op, Signature, Term
from .escape import escape

# In em. The template's styles draw on a grid of this size.
_NODE_SPACING, ROW_DISTANCE = 1.1, 1.3
_LONGEST_TAG, _TAG_LETTER = 4, 0.45


@dataclass(frozen=True)
class Frame:
    """What a table's diagrams share. With several index sets, each has a tag.

    Shapes and colours show the roles, and a written tag needs neither.
    """

    order: int
    tags: Mapping[str, str]

    @classmethod
    def of(cls, signature: Signature) -> "Frame":
        order = max(tensor.order for tensor in signature.sources + signature.outputs)
        sets = signature.sets if len(signature.sets) > 1 else ()
        short = all(len(name) <= _LONGEST_TAG for name in sets)
        return cls(order, {s: s if short else f"S{i}" for i, s in enumerate(sets, 1)})

    @property
    def spacing(self) -> float:
        longest = max(map(len, self.tags.values()), default=0)
        return max(_NODE_SPACING, round(_TAG_LETTER * longest + 0.2, 2))

    @property
    def width(self) -> float:
        return self.spacing * max(self.order, 1) + 0.2

    @property
    def height(self) -> float:
        return ROW_DISTANCE + (2.9 if self.tags else 1.5)

    def picture(self, term: Term) -> str:
        sides = (term.pair.target.sets, 1.55), (term.pair.source.sets, -0.88)
        tags = [
            f"({x},{y}) node[set] {{{escape(self.tags[name])}}}"
            for sets, y in sides
            for x, name in enumerate(sets if self.tags else ())
        ]
        ends = accumulate(x.order for x in term.pair.source.factors[:-1])
        dotted = (rf"\draw[densely dotted] ({x - 0.5},-0.4) -- +(0,0.8);" for x in ends)
        return " ".join([*dotted, _paths(term.op, tags)])


def _paths(op: Op, tags: Sequence[str]) -> str:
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
    return " ".join([*edges, rf"\path {' '.join([*nodes, *tags])};"])


def _arc(left: int, right: int, y: int) -> str:
    """Neighbours are joined directly. Other lines bend round the nodes between."""
    if right == left + 1:
        return f"({left},{y}) -- ({right},{y})"
    depth = min(0.6, 0.15 + 0.15 * (right - left))
    inner = f"{abs(y - depth):.2f}"
    controls = f"({left + 0.4:g},{inner}) and ({right - 0.4:g},{inner})"
    return f"({left},{y}) .. controls {controls} .. ({right},{y})"
