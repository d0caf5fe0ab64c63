"""Lowering a layer to the program of its whole forward pass."""

from collections import Counter, defaultdict

from ..core import Op, Pair, TensorSpec, Term
from ..spec.layer import LayerSpec
from .definition import on_cells
from .program import Builder, Program, entry, ordered
from .stages import Bias, Schedule
from .steps import (
    Add,
    Biases,
    Expand,
    Factors,
    Fold,
    Growth,
    Input,
    Mask,
    MoveChannels,
    Parameter,
    Powers,
    Rows,
    Step,
    Symmetrise,
    Type,
    Widen,
)

# Each bias that joins the broadcast brings a few lines. More are added by a loop.
Widths = tuple[str, ...]

MOST_BIASES_LISTED = 15


def width(side: str, tensor: TensorSpec) -> tuple[str]:
    """The name of a tensor's channel count: "in", or "out_edge"."""
    return (f"{side}_{tensor.name}" if tensor.name else side,)


def lower(spec: LayerSpec) -> Program:
    return _Lowering(spec).program()


def lower_ending(spec: LayerSpec) -> Program:
    """What the definition does after it has mixed the ops: biases, masks, layout."""
    return _Lowering(spec).ending()


class _Lowering:
    def __init__(self, spec: LayerSpec) -> None:
        self.spec, self.selection = spec, spec.selection
        self.signature = spec.selection.signature
        self.orbit = spec.selection.basis == "orbit"
        self.builder = Builder()
        self.let = self.builder.let
        self.powers: dict[TensorSpec, tuple[Step, ...]] = defaultdict(tuple)

    def program(self) -> Program:
        inputs = {
            x: Input((), Type(x.sets, width("in", x)), name=entry("x", x.name))
            for x in self.signature.inputs
        }
        x = {tensor: self._moved(value, False) for tensor, value in inputs.items()}
        self.powers |= {y: self._powers(y) for y in self.signature.outputs}
        weights = {pair: self._weight(pair) for pair in self.selection.pairs}
        biases = {y: self._bias(y) for y in self.signature.outputs}
        schedule = Schedule(
            self.builder,
            self.signature,
            self.selection.diagram_pairs,
            weights,
            self._growth(next(iter(x.values()))),
        )
        y = schedule.lower(x, biases)
        self.builder.stage = "finish"
        results = [self._finished(tensor, value) for tensor, value in y.items()]
        return ordered(inputs.values(), self.builder.statements, results)

    def ending(self) -> Program:
        inputs, results = [], []
        for tensor, patterns in self.selection.output_biases.items():
            declared = Type(tensor.sets, width("out", tensor))
            inputs.append(Input((), declared, name=entry("y", tensor.name)))
            y, bias = inputs[-1], self._stored_bias(tensor)
            if self.orbit and tensor.order > 1 or len(patterns) > MOST_BIASES_LISTED:
                terms = [
                    self.let(bias.name, Biases((bias,), tensor, patterns, self.orbit))
                ]
            else:
                rows = (Rows((bias,), row, row + 1) for row in range(len(patterns)))
                terms = [
                    on_cells(r, tensor, p) for r, p in zip(rows, patterns, strict=True)
                ]
            total: Step = y
            for term in terms:
                total = self.let(y.name, Add((total, term)))
            results.append(self._finished(tensor, self.let(y.name, Mask((total,)))))
        return ordered(inputs, self.builder.statements, results)

    def _moved(self, value: Step, to_first: bool) -> Step:
        if self.spec.layout == "channels-last" or not value.type.sets:
            return value
        return self.let(value.name, MoveChannels((value,), to_first))

    def _weight(self, pair: Pair) -> Step:
        ops, name = self.selection.pairs[pair], entry("weight", pair.key)
        ins, outs = width("in", pair.source), width("out", pair.target)

        def parameter(
            kind: str, channels: Widths, rows: Widths = (), *, count: int | None
        ) -> Step:
            declared = Type((), channels, rows, batched=False, count=count)
            return Parameter((), declared, pair.parameter(kind))

        weight = parameter("weight", outs, ins, count=len(ops))
        if self.spec.factorized:
            weight = Factors(
                (
                    parameter("in_scale", ins, count=len(ops)),
                    parameter("in_mix", outs, ins, count=None),
                    parameter("out_scale", outs, count=len(ops)),
                    parameter("out_mix", outs, ins, count=None),
                )
            )
        weight = self.let(name, weight)
        if not self.orbit:
            return weight
        inputs = self._widened(weight, pair.target), *self.powers[pair.target]
        free = self.selection.diagram_pairs[pair]
        return self.let(name, Expand(inputs, pair.parameter(), pair, ops, free))

    def _stored_bias(self, y: TensorSpec) -> Step:
        count = len(self.selection.output_biases[y])
        declared = Type((), width("out", y), batched=False, count=count)
        key = self.signature.bias_parameter(y)
        return self.let(entry("bias", y.name), Parameter((), declared, key, True))

    def _bias(self, y: TensorSpec) -> Bias:
        patterns, name = self.selection.output_biases[y], entry("bias", y.name)
        key = self.signature.bias_parameter(y)
        bias = self._widened(self._stored_bias(y), y)
        free = y.biases() if self.orbit else patterns
        if len(free) > MOST_BIASES_LISTED:
            return Bias(self.let(name, Biases((bias,), y, patterns, self.orbit)), ())
        if self.orbit and len(free) > 1:
            ops = (tuple(Op((), labels) for labels in own) for own in (patterns, free))
            bias = Expand((bias,), key, Pair(TensorSpec("", ()), y), *ops)
        return Bias(bias if bias.name else self.let(name, bias), free)

    def _powers(self, y: TensorSpec) -> tuple[Step, ...]:
        """Equating two letters can remove a sum, whose division the weight keeps."""
        degrees: Counter[str] = Counter()
        for term in self.selection.terms if self.orbit else ():
            if term.pair.target == y:
                degrees |= _removable_sums(term)
        if not degrees:
            return ()
        name = f"powers_{y.stem}" if y.name else "powers"
        return (self.let(name, Powers((), tuple(sorted(degrees.items())))),)

    def _widened(self, parameter: Step, y: TensorSpec) -> Step:
        return Widen((parameter, *self.powers[y])) if self.powers[y] else parameter

    def _growth(self, x: Step) -> Step | None:
        if not self.spec.exponents:
            return None
        declared = Type((), ("in",), batched=False, count=self.spec.exponent_rows)
        return self.let("growth", Growth((Parameter((), declared, "exponent"), x)))

    def _finished(self, tensor: TensorSpec, y: Step) -> Step:
        if self.powers[tensor]:
            y = self.let(y.name, Fold((y, *self.powers[tensor])))
        if self.selection.symmetric_output and len(set(tensor.sets)) < tensor.order:
            y = self.let(y.name, Symmetrise((y,)))
        return self._moved(y, True)


def _removable_sums(term: Term) -> Counter[str]:
    variables = Counter(term.variable_sets.values())
    return Counter(term.summed_sets) & (variables - Counter(set(variables)))
