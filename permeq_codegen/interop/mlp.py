"""nfn's NPLinear, whose ops follow from the MLP that a signature describes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from ..core import Op, Pair, Signature, TensorSpec, Term
from ..core.signature import Sets
from ..errors import PermeqError
from .form import Values, channels

Reader = Callable[[Mapping[str, list[int]]], Values]
"""Gives a checkpoint's tensors, if they have exactly these names and shapes."""


def read_np_linear(
    layer: Any, signature: Signature, read: Reader
) -> tuple[dict[Pair, tuple[Op, ...]], Values]:
    """The ops of each pair, and their weights and biases."""
    modules = dict(_modules(signature))
    shapes = {}
    for name, terms in modules.items():
        reads, writes = zip(*(channels(layer, t.pair) for t in terms), strict=True)
        kernel = [1] * terms[0].op.kappa  # Linear, Conv1d or Conv2d
        shapes[f"{name}.weight"] = [writes[0], sum(reads), *kernel]
        shapes[f"{name}.bias"] = [writes[0]]
    tensors = read(shapes)
    rows: dict[Pair, dict[Op, torch.Tensor]] = defaultdict(dict)
    values: Values = {}
    for name, terms in modules.items():
        widths = [channels(layer, term.pair)[0] for term in terms]
        matrices = tensors[f"{name}.weight"].flatten(1).T.split_with_sizes(widths)
        for term, matrix in zip(terms, matrices, strict=True):
            rows[term.pair][term.op] = matrix
        bias = signature.bias_parameter(terms[0].pair.target)
        values[bias] = tensors[f"{name}.bias"][None] + values.get(bias, 0)
    for pair, by_op in rows.items():
        values[pair.parameter()] = torch.stack(list(by_op.values()))
    return {pair: tuple(by_op) for pair, by_op in rows.items()}, values


def _modules(signature: Signature) -> Iterator[tuple[str, list[Term]]]:
    """Each submodule, and the ops whose results it reads side by side."""
    w, b = _chain(signature, signature.inputs)
    out_w, out_b = _chain(signature, signature.outputs)
    for i, (matrix, vector) in enumerate(zip(out_w, out_b, strict=True)):
        rows, columns = matrix.sets[:1], matrix.sets[1:]
        by_row = [w[i], b[i], *w[i + 1 : i + 2]]
        by_column = [w[i], w[i - 1], b[i - 1]] if i else [w[i]]
        yield f"layer_{i}", _terms([w[i]], matrix, matrix.sets)
        yield f"layer_{i}_rc", _terms(w + b, matrix, ())
        yield f"layer_{i}_r", _terms(by_column, matrix, columns)
        yield f"layer_{i}_c", _terms(by_row, matrix, rows)
        yield f"bias_{i}", _terms(by_row, vector, rows)
        yield f"bias_{i}_rc", _terms(w + b, vector, ())


def _terms(sources: list[TensorSpec], y: TensorSpec, kept: Sets) -> list[Term]:
    """The op from each source that transfers the sets `kept`, and no others."""
    letters = [name if name in kept else (name, "new") for name in y.sets]
    return [Term(Pair(x, y), Op.of(x.sets, letters)) for x in sources]


def _chain(
    signature: Signature, side: tuple[TensorSpec, ...]
) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """One side's weights and biases, each from the MLP's first layer to its last."""
    first = [x.sets for x in signature.inputs if x.order == 2]
    neurons = [sets[1] for sets in first[:1]] + [sets[0] for sets in first]
    matrices = list(zip(neurons[1:], neurons, strict=False))
    vectors = [(name,) for name in neurons[1:]]
    found = {tensor.sets: tensor for tensor in side}
    wanted = sorted(matrices + vectors)
    if len(set(neurons)) < len(neurons) or sorted(x.sets for x in side) != wanted:
        raise PermeqError(
            "nfn's NPLinear maps an MLP's weights and biases to the same, so the "
            "layer needs a signature such as 'w1[h,inp], b1[h], w2[out,h], b2[out]', "
            f"not '{signature}'"
        )
    return [found[sets] for sets in matrices], [found[sets] for sets in vectors]
