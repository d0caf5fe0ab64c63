"""One op of a product, without weights, as a small program."""

from collections.abc import Sequence

from ..core import Pattern, TensorSpec, Term
from .products import factor_patterns, source_width
from .program import Builder, Program
from .stages import kept_sets
from .steps import Factor, Index, Input, Name, Step, Sum, Type, Update, Variables
from .tree import link_tree


def product_op(term: Term, names: Sequence[str]) -> tuple[Program, list[Variables]]:
    """The program with its factors so named, and the variables on each result."""
    op, source, target = term.op, term.pair.source, term.pair.target
    builder, channels = Builder("reduce"), ((source_width(source),),)
    inputs, factors, axes = list[Step](), list[Factor](), list[Variables]()

    def then(
        name: str, update: Update, tensor: TensorSpec, at: Pattern, of: Variables
    ) -> Step:
        axes.append(tuple(of[at.labels.index(block)] for block in at.kept))
        kind = Type(kept_sets(tensor, at), channels)
        return builder.let(Name(name), Sum(kind, (update,)))

    patterns = factor_patterns(source, op.input_variables, op.transfer)
    variables = source.split(op.input_variables)
    for name, (x, pattern, kept), read in zip(names, patterns, variables, strict=True):
        value: Step = Input(Type(x.sets, channels), name=Name(name))
        inputs.append(value)
        for link in link_tree([pattern]):
            value = then(name, link.reduce(value), x, link.small, read)
        factors.append(Factor(value, Index(kept)))

    written, pattern = op.output_variables, op.output_pattern
    update = Update(Index(op.transfer), tuple(factors))
    value = then("product", update, target, pattern, written)
    builder.stage = "broadcast"
    for link in reversed(link_tree([pattern])):
        value = then("product", link.broadcast(value), target, link.large, written)
    return Program(tuple(inputs), tuple(builder.statements), (value,)), axes
