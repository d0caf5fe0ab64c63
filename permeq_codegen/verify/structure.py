"""Checks on what a file holds: its interface, each op, and whether any is absent."""

from collections.abc import Sequence

import torch

from ..core import Op, bell, representative, symmetric_ops
from ..core.listing import some
from ..core.symmetry import symmetric_counts
from ..spec.selection import MAX_OPS
from .definition import Definition, symmetrised
from .subject import Failure, Subject, differs

_RANK_BUDGET = 20_000_000


def check_interface(subject: Subject) -> str:
    """The names and their order, which give a checkpoint its meaning."""
    cls, module, ops = subject.cls, subject.module, subject.definition.ops
    _same_order("OPS", list(module.OPS), "op_names", cls.op_names)
    _same_order("BIAS_PATTERNS", module.BIAS_PATTERNS, "the class", cls.bias_patterns)
    standard = [op.name for op in sorted(set(ops))]
    _same_order("OPS", cls.op_names, "the standard order", standard)
    standard = sorted(set(cls.bias_patterns), reverse=True)
    _same_order("BIAS_PATTERNS", cls.bias_patterns, "the standard order", standard)
    shapes = {key: list(value.shape) for key, value in cls(2, 3).state_dict().items()}
    wanted = {"weight": [len(ops), 2, 3], "bias": [len(cls.bias_patterns), 3]}
    if shapes != wanted:
        raise Failure(
            f"the state dict of {cls.__name__}(2, 3) is {shapes}, not {wanted}"
        )
    traits = [cls.__name__, f"{cls.k1}->{cls.k2}", f"{cls.basis} basis", cls.layout]
    if cls.symmetric:
        traits.append(f"symmetric {cls.symmetric}")
    if subject.header is None:
        traits.append("no header")
    elif subject.header.is_edited:
        traits.append("edited by hand")
    return ", ".join(traits)


def _same_order(
    name: str, items: Sequence[str], other_name: str, others: Sequence[str]
) -> None:
    if unshared := sorted(set(items) ^ set(others)):
        raise Failure(f"only one of {name} and {other_name} has {some(unshared)}")
    for position, item in enumerate(items):
        if position >= len(others) or item != others[position]:
            raise Failure(
                f"{name} differs from {other_name} at {item} (index {position})"
            )


def check_ops(subject: Subject) -> str:
    definition = subject.definition
    reductions = [{}] if definition.distinct else [{}, {"reduce": "max"}]
    wrong = []
    for op in definition.ops:
        # Alone, an op can be tested at a larger n than the whole layer.
        alone = Definition([op], [], definition.distinct, symmetric_output=False)
        n = alone.size()
        x = subject.random_input(2, n, 3)
        for options in reductions:
            got = subject.call(subject.module.OPS[op.name], x, n, **options)
            if differs(got, alone.op(op, x, n, **options)):
                wrong.append(op.name + " (with reduce='max')" * bool(options))
                break
    if wrong:
        raise Failure(f"these do not do what their names say: {some(wrong)}")
    return f"each of {len(definition.ops):,} does what its name says"


def check_completeness(subject: Subject) -> str:
    """A subset passes if the header asked for it. An op lost since then fails."""
    cls, ops = subject.cls, subject.definition.ops
    if subject.promised is not None:
        promised = subject.promised.selection
        biases = [Op((), labels) for labels in promised.biases]
        lost = sorted({*promised.ops} - {*ops})
        lost_biases = sorted({*biases} - {*subject.definition.biases})
        names = [*map(str, lost), *(f"the bias {b.name[2:]}" for b in lost_biases)]
        if names:
            raise Failure(
                f"absent, though the header's command asks for: {some(names)}"
            )
    total = sum(symmetric_counts(cls.k1, cls.k2, cls.symmetric))
    present = {representative(op, cls.symmetric) for op in ops}
    rank = _rank(subject)
    if rank is not None and rank < len(ops):
        raise Failure(f"the {len(ops):,} ops have rank {rank:,} only")
    measured = f", of rank {rank:,} at n = {cls.k1 + cls.k2}" if rank else ""
    if len(present) == total:
        return f"all {total:,} ops{measured}"
    summary = f"a subset: {len(present):,} of {total:,} ops{measured}"
    if total > MAX_OPS:
        return summary
    every = symmetric_ops(cls.k1, cls.k2, cls.symmetric)
    return f"{summary}; absent: {some([op for op in every if op not in present])}"


def _rank(subject: Subject) -> int | None:
    """The rank of the file's own ops, or None where it would take too long.

    Ops that match their names are independent in any case.
    """
    k1, k2 = subject.cls.k1, subject.cls.k2
    n = max(k1 + k2, 1)
    # Up to B(k1) ops send one number to the same cells, so fewer probes than that
    # could not tell them apart.
    probes = min(bell(k1), len(subject.definition.ops)) + 2
    if subject.definition.cost(n) * probes > _RANK_BUDGET:
        return None
    x = subject.admissible(subject.random_input(1, n, probes))
    rows = []
    for function in subject.module.OPS.values():
        y = subject.call(function, x, n)
        rows.append(
            (symmetrised(y) if subject.definition.symmetric_output else y).flatten()
        )
    unit = torch.nn.functional.normalize(torch.stack(rows), dim=1)
    return int(torch.linalg.matrix_rank(unit @ unit.T, rtol=1e-13, hermitian=True))
