"""Random contractions, and what einsum gives for them, one sample at a time."""

import math
import random

import numpy as np
import torch
from hypothesis import strategies as st

from templates.runtime.packing.cells import _Cells
from templates.runtime.packing.sparse import _SparsePacking
from templates.runtime.products import dense, many, native, packed


@st.composite
def equations(draw, letters="abcde"):
    term = st.lists(st.sampled_from(letters), max_size=3, unique=True).map("".join)
    terms = draw(st.lists(term, min_size=2, max_size=4))
    result = [letter for letter in draw(term) if letter in "".join(terms)]
    return ",".join(terms) + "->" + "".join(result)


class Case:
    """Letters in `other` run over the index set m, and the rest over n.

    `listed` gives the sparse tensors by position. Their cells come in random order.
    """

    def __init__(self, equation, sizes, channels, listed=(), other="", density=0.5):
        self.equation, self.terms = equation, equation.replace("->", ",").split(",")
        self.sizes = sizes if isinstance(sizes, dict) else {"n": sizes, "m": sizes}
        self.axes = [tuple("nm"[a in other] for a in term) for term in self.terms]
        self.listed = [i for i in listed if len(self.terms[i]) > 1]
        self.rows, self.cells = [], {}
        for i, axes in enumerate(self.axes):
            cells = self.all_cells(axes)
            rows = torch.arange(len(cells))
            if i in self.listed:
                rows = torch.randperm(len(cells))[: round(density * len(cells))]
                self.cells[f"t{i}"] = cells[rows].T
            self.rows.append(rows)
        self.names = [
            f"x.t{i}" if i in self.listed else f"[{','.join(axes)}]"
            for i, axes in enumerate(self.axes)
        ]
        if isinstance(channels, int):
            channels = [channels] * (len(self.terms) - 1)
        self.factors = [
            torch.randn(len(rows), width, dtype=torch.float64, requires_grad=True)
            for rows, width in zip(self.rows, channels, strict=False)
        ]
        attributes = {
            "index_sets": ("n", "m"),
            "packed_axes": self.axes,
            "listed_inputs": {f"t{i}": self.axes[i] for i in self.listed},
            "listed_outputs": {},
        }
        self.kind = type("Packing", (_SparsePacking,), attributes)
        self.packing = self.kind(self.sizes, self.cells)

    def shapes(self, axes):
        samples = range(len(self.sizes["n"]))
        return [[self.sizes[name][s] for name in axes] for s in samples]

    def all_cells(self, axes):
        starts, blocks = np.zeros(len(axes), int), [np.zeros((0, len(axes)), int)]
        for shape in self.shapes(axes):
            blocks.append(np.argwhere(np.ones(shape)) + starts)
            starts += np.array(shape, int)
        return torch.tensor(np.concatenate(blocks))

    def samples(self, i, x):
        """Each sample's dense tensor, with zeros where no cell is stored."""
        shapes = self.shapes(self.axes[i])
        counts = [math.prod(shape) for shape in shapes]
        full = x.new_zeros(sum(counts), x.shape[1]).index_put((self.rows[i],), x)
        pieces = zip(full.split(counts), shapes, strict=True)
        return [piece.reshape(*shape, x.shape[1]) for piece, shape in pieces]

    def expected(self, *factors, einsum=torch.einsum):
        equation = ",".join(f"{t}z" for t in self.terms[:-1]) + f"->{self.terms[-1]}z"
        samples = zip(*map(self.samples, range(len(factors)), factors), strict=True)
        ys = [torch.as_tensor(einsum(equation, *sample)) for sample in samples]
        return torch.cat([y.reshape(-1, y.shape[-1]) for y in ys])[self.rows[-1]]

    def in_rows(self, kernels):
        contract = native._contract_rows_natively if kernels else packed._contract_rows

        def run(*factors, packing=self.packing, **options):
            cells = _Cells(packing, self.kind)
            return contract(self.equation, cells, self.names, *factors, **options)

        return run

    def in_axes(self, kernels):
        """Every sample must have the same sizes."""
        contract = dense._contract if len(self.terms) == 3 else many._contract_many
        contract = native._contract_natively if kernels else contract
        shapes = [[len(self.sizes["n"]), *self.shapes(axes)[0]] for axes in self.axes]

        def run(*factors, **options):
            pairs = zip(factors, shapes, strict=False)
            blocks = [x.view(*shape, x.shape[1]) for x, shape in pairs]
            return contract(self.equation, *blocks, **options).flatten(0, -2)

        return run

    def check(self, run, second=True):
        values = [x.detach() for x in self.factors]
        with torch.no_grad():
            numpy = self.expected(*values, einsum=np.einsum)
            torch.testing.assert_close(run(*values), numpy)
        self.check_derivatives(run, second)

    def check_derivatives(self, run, second=False):
        found, expected = (
            derivatives(each, self.factors, second) for each in (run, self.expected)
        )
        torch.testing.assert_close(found, expected)


def derivatives(run, factors, second=True):
    """The value, the gradients of a loss, and those of a loss on the gradients."""
    y = run(*factors)
    first = torch.autograd.grad(y.sin().sum(), factors, create_graph=second)
    if not second:
        return y, first
    loss = sum(grad.square().sum() for grad in first)
    return y, first, torch.autograd.grad(loss, factors)


def random_case(equation, seed, storage, widths=(1, 3, 8, 21, 43)):
    draw, tensors = random.Random(seed), range(equation.count(",") + 2)
    torch.manual_seed(seed)
    sizes = {name: draw.choices([0, 1, 2, 3, 3, 4, 6], k=3) for name in "nm"}
    if storage == "dense":
        sizes = {name: each[:1] * 2 for name, each in sizes.items()}
    width = draw.choice(widths)
    channels = [draw.choice([1, width, width, width]) for _ in tensors[1:]]
    listed = [i for i in tensors if storage == "sparse" and draw.random() < 0.7]
    other, density = draw.choice(["", "a", "bd"]), draw.choice([0, 0.3, 0.6, 0.6, 1])
    return Case(equation, sizes, channels, listed, other, density)
