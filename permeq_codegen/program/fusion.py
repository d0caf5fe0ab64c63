"""The pass behind --native: fuse flows into kernels that write each tensor once.

Diagonals, permutations, repeats and scales become index arithmetic inside the kernel
that reads them. What is left is of three kinds: sums, mixes and plain assignments.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from itertools import permutations

from ..core.signature import Sets
from .flattening import Flattened
from .flows import Array, Cell, Flow, Matrix, Product, Role


@dataclass(frozen=True)
class Assign:
    target: Cell
    addends: tuple[Product, ...]


@dataclass(frozen=True)
class Sum:
    """target = the sum of term over its last variable, which runs through `over`."""

    target: Array
    term: Product
    over: str


@dataclass(frozen=True)
class Reduce:
    """Sums that read tensors of one shape, and so share a pass over each sample."""

    sums: tuple[Sum, ...]


@dataclass(frozen=True)
class Block:
    """The ops between tensors over the same index sets.

    They convolve over the permutations of the last `degree` axes. weights[result]
    [permutation][operand] is None for an op that the layer leaves out.
    """

    sets: Sets
    degree: int
    operands: tuple[Cell, ...]
    results: tuple[Cell, ...]
    weights: tuple[tuple[tuple[Matrix | None, ...], ...], ...]


@dataclass(frozen=True)
class Mix:
    """A block, or its adjoint, which reads the operands again for the weights' sake.

    Each of `writes` is the multiply's result plus its addends.
    """

    block: Block
    reads: tuple[Product, ...]
    writes: tuple[Assign, ...]
    rereads: tuple[Product, ...] = ()


Kernel = Assign | Reduce | Mix


@dataclass(frozen=True)
class Fused:
    blocks: tuple[Block, ...]
    forward: tuple[Kernel, ...]
    backward: tuple[Kernel, ...]


def fuse(schedule: Flattened) -> Fused:
    flows = schedule.flows
    made = [array.whole for array in schedule.outputs]
    given = [array.whole for array in schedule.inputs]
    for array in schedule.growth + schedule.biases:
        given += [Cell(array, (), row) for row in range(array.rows)]
    blocks = tuple(map(_block, _connected([flow for flow in flows if flow.matrix])))
    plain = [flow for flow in flows if not flow.matrix]
    forward = _Pass(plain, made, [cell for b in blocks for cell in b.results], {})
    backward = _Pass(
        [adjoint for flow in plain for adjoint in flow.adjoints()],
        [cell.gradient for cell in given],
        [cell.gradient for b in blocks for cell in b.operands],
        forward.lazy,
    )
    mixes = [
        Mix(b, forward.reads(b.operands), forward.writes(b.results)) for b in blocks
    ]
    adjoints = [
        Mix(
            mix.block,
            backward.reads(cell.gradient for cell in mix.block.results),
            backward.writes(cell.gradient for cell in mix.block.operands),
            mix.reads,
        )
        for mix in mixes
    ]
    return Fused(blocks, forward.kernels(mixes), backward.kernels(adjoints))


def _connected(flows: Iterable[Flow]) -> list[list[Flow]]:
    """Groups of ops that share an operand or a result."""
    groups: list[tuple[set[Array], list[Flow]]] = []
    for flow in flows:
        arrays, own = {flow.target.array, flow.factors[0].array}, [flow]
        for group in [group for group in groups if group[0] & arrays]:
            groups.remove(group)
            arrays, own = arrays | group[0], group[1] + own
        groups.append((arrays, own))
    return [own for _, own in groups]


def _block(flows: Sequence[Flow]) -> Block:
    # The loops follow an output's own axis order where they can.
    targets = (flow.target.array for flow in flows)
    counts = Counter(max(targets, key=lambda array: array.role is Role.GIVEN).sets)
    sets = tuple(sorted(counts.elements(), key=counts.__getitem__))

    def upright(array: Array) -> Cell:
        own = array.sets
        index = (sets.index(s) + own[:axis].count(s) for axis, s in enumerate(own))
        return Cell(array, tuple(index))

    found: dict[tuple[Cell, Cell], Matrix | None] = {}
    for flow in flows:
        result = upright(flow.target.array)
        names = dict(zip(flow.target.index, result.index, strict=True))
        found[result, flow.factors[0].renamed(names)] = flow.matrix
    results = tuple(dict.fromkeys(result for result, _ in found))
    operands = tuple(dict.fromkeys(operand for _, operand in found))
    arrays = dict.fromkeys(operand.array for operand in operands)
    degree = 0
    if len(arrays) < len(operands):  # one is read in several axis orders
        degree, operands = counts[sets[-1]], tuple(map(upright, arrays))
    fixed = len(sets) - degree
    images = [
        dict(enumerate([*range(fixed), *moved]))
        for moved in permutations(range(fixed, len(sets)))
    ]
    weights = tuple(
        tuple(tuple(found.get((y, x.renamed(g))) for x in operands) for g in images)
        for y in results
    )
    return Block(sets, degree, operands, results, weights)


class _Pass:
    """The forward or the backward pass: what is stored, and what is only addressed."""

    def __init__(
        self,
        flows: Iterable[Flow],
        made: Iterable[Cell],
        mixed: Iterable[Cell],
        lazy: dict[Array, Product],
    ) -> None:
        incoming: dict[Cell, list[Product]] = {cell: [] for cell in made}
        self.mixed = {cell.array.whole for cell in mixed}
        stored = incoming.keys() | self.mixed
        for flow in flows:
            target = replace(flow.target.array.whole, row=flow.target.row)
            incoming.setdefault(target, []).append(flow.at_target())
        self.lazy, self.sums = dict(lazy), list[Sum]()
        self.addends: dict[Cell, list[Product]] = {}
        for target, terms in incoming.items():
            alone = len(terms) == 1 and target not in stored
            terms = [self._summed(target, term, alone) for term in terms]
            if not alone:
                self.addends[target] = terms
            elif terms != [Product((target,))]:
                self.lazy[target.array] = terms[0]

    def _summed(self, target: Cell, term: Product, alone: bool) -> Product:
        """`term` with its sums taken first, one axis at a time."""
        order, sets = len(target.index), term.variable_sets
        for last in sorted((v for v in sets if v >= order), reverse=True):
            kept = (*target.array.sets, *(sets[v] for v in range(order, last)))
            into = target.array
            if not (alone and last == order):
                name = f"{into.name}_part{len(self.sums)}"
                into = Array(name, kept, into.channels)
            self.sums.append(Sum(into, term, sets[last]))
            term = Product((into.whole,))
        return term

    def resolved(self, term: Product) -> Product:
        """`term` in stored arrays alone."""
        whole = replace(term, factors=())
        for cell in term.factors:
            part = Product((cell,))
            if cell.array in self.lazy:
                names = dict(enumerate(cell.index))
                part = self.resolved(self.lazy[cell.array].renamed(names))
            whole = Product(
                whole.factors + part.factors,
                whole.scales + part.scales,
                whole.equal + part.equal,
            )
        return whole

    def reads(self, cells: Iterable[Cell]) -> tuple[Product, ...]:
        return tuple(self.resolved(Product((cell,))) for cell in cells)

    def writes(self, cells: Iterable[Cell]) -> tuple[Assign, ...]:
        def assign(cell: Cell) -> Assign:
            terms = self.addends.get(replace(cell.array.whole, row=cell.row), ())
            names = dict(enumerate(cell.index))
            return Assign(cell, tuple(self.resolved(t.renamed(names)) for t in terms))

        return tuple(map(assign, cells))

    def kernels(self, mixes: Iterable[Mix]) -> tuple[Kernel, ...]:
        sums = (Reduce((replace(s, term=self.resolved(s.term)),)) for s in self.sums)
        assigns = self.writes(cell for cell in self.addends if cell not in self.mixed)
        return tuple(_in_order([*sums, *mixes, *assigns]))


def written(kernel: Kernel) -> list[Array]:
    if isinstance(kernel, Reduce):
        return [one.target for one in kernel.sums]
    assigns = kernel.writes if isinstance(kernel, Mix) else (kernel,)
    return [assign.target.array for assign in assigns]


def read(kernel: Kernel) -> list[Array]:
    terms: Sequence[Product]
    if isinstance(kernel, Reduce):
        terms = [one.term for one in kernel.sums]
    elif isinstance(kernel, Mix):
        added = (term for assign in kernel.writes for term in assign.addends)
        terms = [*kernel.reads, *kernel.rereads, *added]
    else:
        terms = kernel.addends
    return [cell.array for term in terms for cell in term.factors]


def _in_order(kernels: Sequence[Kernel]) -> Iterator[Kernel]:
    """Each after those that it reads, and sums of one shape together."""
    writer = {array: at for at, k in enumerate(kernels) for array in written(k)}
    needs = {
        at: [writer[array] for array in read(kernel) if array in writer]
        for at, kernel in enumerate(kernels)
    }
    sorter = TopologicalSorter(needs)
    sorter.prepare()
    while ready := sorted(sorter.get_ready()):
        sums: dict[Sets, list[Sum]] = {}
        for at in ready:
            if isinstance(kernel := kernels[at], Reduce):
                (one,) = kernel.sums
                shape = tuple(sorted((*one.target.sets, one.over)))
                sums.setdefault(shape, []).append(one)
        yield from (Reduce(tuple(alike)) for alike in sums.values())
        yield from (kernels[at] for at in ready if not isinstance(kernels[at], Reduce))
        sorter.done(*ready)
