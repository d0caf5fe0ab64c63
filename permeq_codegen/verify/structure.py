"""Checks on what a file holds: its interface, each op, and whether any is absent."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import torch

from ..core import Term, bell
from ..core.listing import some
from ..spec.layer import LayerSpec
from ..spec.reading import MAX_OPS
from ..spec.selection import Selection
from .batch import Batch, Case
from .definition import letter_counts
from .subject import SMALLEST, Failure, Subject, differs

_RANK_BUDGET = 20_000_000


def check_interface(subject: Subject) -> list[str]:
    """The names and their order, which give a checkpoint its meaning."""
    cls, module, definition = subject.cls, subject.module, subject.definition
    signature = definition.signature
    if hasattr(module, "OPS"):  # a network's layers have none
        _same_order("OPS", list(module.OPS), "op_names", cls.op_names)
        biases = module.BIAS_PATTERNS
        _same_order("BIAS_PATTERNS", biases, "the class", cls.bias_patterns)
    standard = [
        Term(pair, op).name
        for pair in sorted(definition.ops, key=signature.place)
        for op in sorted({*definition.ops[pair]})
    ]
    _same_order("OPS", cls.op_names, "the standard order", standard)
    patterns = {pair.target: ops for pair, ops in definition.biases.items()}
    standard = [
        signature.bias_name(y, labels)
        for y in signature.outputs
        for labels in sorted({op.outputs for op in patterns.get(y, ())}, reverse=True)
    ]
    _same_order("BIAS_PATTERNS", cls.bias_patterns, "the standard order", standard)
    state = subject.build(SMALLEST).state_dict()
    for name, wanted in definition.shapes(SMALLEST).items():
        if (found := list(state[name].shape) if name in state else "absent") != wanted:
            raise Failure(f"the state dict's {name} is {found}, not {wanted}")
    tensors = str(signature)
    if signature.is_plain:
        tensors = f"{signature.inputs[0].order}->{signature.outputs[0].order}"
    traits = {
        f"{'orbit' if definition.distinct else 'diagram'} basis": True,
        getattr(cls, "storage", cls.layout): True,
        f"symmetric {definition.symmetric}": definition.symmetric,
        "factorized": definition.factorized,
        "exponents": definition.exponents,
    }
    return [cls.__name__, tensors, *filter(traits.get, traits)]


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
    definition, wrong = subject.definition, []
    reductions = [{}, {"reduce": "max"}] if definition.takes_maxima else [{}]
    batch = cache(lambda n: subject.batch(Case(n, batch=(2,), out_cells=True)))
    for term in definition.terms:
        # Alone, an op can be tested at a larger n than the whole layer.
        sample = batch(replace(definition, ops={term.pair: (term.op,)}).size())
        for options in reductions:
            wanted = definition.op(term, sample, **options)
            if differs(subject.op(term, sample, **options), wanted):
                wrong.append(term.name + " (with reduce='max')" * bool(options))
                break
    if wrong:
        raise Failure(f"these do not do what their names say: {some(wrong)}")
    return f"each of {len(definition.terms):,} does what its name says"


def check_completeness(subject: Subject, promised: LayerSpec | None) -> str:
    """A subset passes if the header asked for it. An op lost since then fails."""
    definition, cls = subject.definition, subject.cls
    if promised is not None:
        ops, biases = {*cls.op_names}, {*cls.bias_patterns}
        lost = [t.name for t in promised.selection.terms if t.name not in ops]
        lost += [
            f"the bias {b}" for b in promised.selection.bias_names if b not in biases
        ]
        if lost:
            raise Failure(f"absent, though the header's command asks for: {some(lost)}")
    whole = Selection(definition.signature, symmetric=definition.symmetric)
    present = {
        Term(term.pair, term.pair.representative(term.op, definition.symmetric))
        for term in definition.terms
    }
    total, measured = sum(whole.counts), _check_rank(subject)
    if len(present) == total:
        return f"all {total:,} ops{measured}"
    summary = f"a subset: {len(present):,} of {total:,} ops{measured}"
    if total > MAX_OPS:
        return summary
    return f"{summary}; absent: {some([t for t in whole.terms if t not in present])}"


def _check_rank(subject: Subject) -> str:
    """The rank of the file's own ops, unless it would take too long.

    Ops that match their names are independent in any case.
    """
    definition = subject.definition
    n = max([1, *(k for term in definition.terms for k in letter_counts(term))])
    # Up to B(k1) ops send one number to the same cells, so fewer probes than that
    # could not tell them apart.
    probes = 2 + max(
        min(bell(p.source.order), len(o)) for p, o in definition.ops.items()
    )
    if definition.cost(n) * probes > _RANK_BUDGET:
        return ""
    batch = subject.batch(Case(n, batch=(1,), channels=(probes, 1)), thinned=False)
    batch = replace(batch, x=definition.admissible(batch.x))
    rank = sum(
        _rank(subject, [Term(pair, op) for op in ops], batch)
        for pair, ops in definition.ops.items()
    )
    if rank < len(definition.terms):
        raise Failure(f"the {len(definition.terms):,} ops have rank {rank:,} only")
    return f", of rank {rank:,} at n = {n}"


def _rank(subject: Subject, terms: list[Term], batch: Batch) -> int:
    finished = subject.definition.finished
    rows = [finished(subject.op(t, batch), t.pair.target).flatten() for t in terms]
    unit = torch.nn.functional.normalize(torch.stack(rows), dim=1)
    return int(torch.linalg.matrix_rank(unit @ unit.T, rtol=1e-13, hermitian=True))
