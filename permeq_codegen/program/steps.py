"""The kinds of step. A step is the value that it makes from its `inputs`.

Axes count the entity axes only, from 0. The batch comes before them, and the
channels after.
"""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Literal

from ..core import Labels, Op, Pair, TensorSpec, Term
from ..core.signature import Sets

Stage = Literal["prepare", "enter", "reduce", "mix", "broadcast", "leave", "finish"]

SCHEDULE: tuple[Stage, ...] = ("enter", "reduce", "mix", "broadcast", "leave")
"""The stages that are multilinear, in the diagram basis, with the channels last."""


@dataclass(frozen=True)
class Type:
    """[*batch, an axis for each of `sets`, channels], or a matrix [rows, channels].

    `rows` and `channels` name the widths that lie side by side, such as "in_edge".
    A parameter holds `count` values along a first axis, after the batch if any.
    """

    sets: Sets = ()
    channels: tuple[str, ...] = ()
    rows: tuple[str, ...] = ()
    batched: bool = True
    count: int | None = None


@dataclass(frozen=True, eq=False)
class Step:
    """One with a `name` is a statement. Others are written where they are used."""

    inputs: tuple["Step", ...]
    _: KW_ONLY
    name: str = ""
    stage: Stage = "prepare"
    serves: tuple[Term, ...] = ()

    @cached_property
    def type(self) -> Type:
        return self._type(*(step.type for step in self.inputs))

    def _type(self, *types: Type) -> Type:
        return types[0]

    @property
    def variable(self) -> str:
        """Its name, or that of the dict which holds it: x for x["edge"]."""
        return self.name.partition("[")[0]


@dataclass(frozen=True, eq=False)
class Input(Step):
    declared: Type

    def _type(self, *types: Type) -> Type:
        return self.declared


@dataclass(frozen=True, eq=False)
class Parameter(Input):
    """The state dict's entry `key`. An optional one that is absent counts as 0."""

    key: str
    optional: bool = False


# Steps on cells, in pairs of adjoints.


@dataclass(frozen=True, eq=False)
class _OnDiagonal(Step):
    labels: Labels  # for each axis of the larger tensor, its axis in the smaller

    @property
    def axes(self) -> tuple[int, ...]:
        """The axes of the larger tensor that are tied to another."""
        return tuple(i for i, v in enumerate(self.labels) if self.labels.count(v) > 1)


class Diagonal(_OnDiagonal):
    def _type(self, *types: Type) -> Type:
        sets = dict(zip(self.labels, types[0].sets, strict=True))
        return replace(types[0], sets=tuple(sets.values()))


class Embed(_OnDiagonal):
    """Its input on a diagonal, with 0 elsewhere."""

    def _type(self, *types: Type) -> Type:
        return replace(types[0], sets=tuple(types[0].sets[v] for v in self.labels))


@dataclass(frozen=True, eq=False)
class Reduce(Step):
    """The plain sum over `axes`, or if `pooled` the layer's aggregation."""

    axes: tuple[int, ...]
    pooled: bool = False

    @property
    def sets(self) -> Sets:
        return tuple(self.inputs[0].type.sets[axis] for axis in self.axes)

    def _type(self, *types: Type) -> Type:
        kept = (name for i, name in enumerate(types[0].sets) if i not in self.axes)
        return replace(types[0], sets=tuple(kept))


@dataclass(frozen=True, eq=False)
class Repeat(Step):
    """Its input, constant along the new `axes` of the result, which are over `sets`."""

    axes: tuple[int, ...]
    sets: Sets

    def _type(self, *types: Type) -> Type:
        sets = list(types[0].sets)
        for axis, name in zip(self.axes, self.sets, strict=True):
            sets.insert(axis, name)
        return replace(types[0], sets=tuple(sets))


@dataclass(frozen=True, eq=False)
class Scale(Step):
    """Divides as the aggregation divides a sum over each of `sets`."""

    sets: Sets


@dataclass(frozen=True, eq=False)
class Permute(Step):
    """Axis i of the result is axis order[i] of the input."""

    order: Labels

    def _type(self, *types: Type) -> Type:
        return replace(types[0], sets=tuple(types[0].sets[i] for i in self.order))


class Mask(Step):
    """0 in each cell that has a padded entity among its indices."""


class Concat(Step):
    """Tensors side by side along their channels, or matrices along their rows."""

    def _type(self, *types: Type) -> Type:
        if types[0].rows:
            return replace(types[0], rows=sum((t.rows for t in types), ()))
        return replace(types[0], channels=sum((t.channels for t in types), ()))


@dataclass(frozen=True, eq=False)
class Slice(Step):
    """The widths start:stop, of those that a Concat would put side by side."""

    start: int
    stop: int

    def _type(self, *types: Type) -> Type:
        if types[0].rows:
            return replace(types[0], rows=types[0].rows[self.start : self.stop])
        return replace(types[0], channels=types[0].channels[self.start : self.stop])


@dataclass(frozen=True, eq=False)
class Add(Step):
    """The sum of two values of one shape, of which one may lack the batch."""

    in_place: bool = False

    def _type(self, *types: Type) -> Type:
        return replace(types[0], batched=types[0].batched or types[1].batched)


class Total(Step):
    """The sum over the batch."""

    def _type(self, *types: Type) -> Type:
        return replace(types[0], batched=False)


# Steps with parameters.


@dataclass(frozen=True, eq=False)
class Rows(Step):
    """A parameter's entries start:stop, joined as by Concat. `key` names the run."""

    start: int
    stop: int
    key: str = ""

    def _type(self, *types: Type) -> Type:
        own, count = replace(types[0], count=None), self.stop - self.start
        if own.rows:
            return replace(own, rows=own.rows * count)
        return replace(own, channels=own.channels * count)


@dataclass(frozen=True, eq=False)
class Place(Step):
    """The adjoint of Rows: a value of the type `whole` that is 0 elsewhere."""

    start: int
    stop: int
    whole: Type

    def _type(self, *types: Type) -> Type:
        return self.whole


@dataclass(frozen=True, eq=False)
class Matmul(Step):
    """Each cell's channels times a matrix."""

    transposed: bool = False

    def _type(self, *types: Type) -> Type:
        cells, matrix = types
        return replace(
            cells, channels=matrix.rows if self.transposed else matrix.channels
        )


class Gram(Step):
    """The outer product of two tensors' channels, summed over cells and the batch."""

    def _type(self, *types: Type) -> Type:
        return Type((), types[1].channels, types[0].channels, batched=False)


class Multiply(Step):
    """The elementwise product of two values of one shape."""


# Steps outside the schedule.


@dataclass(frozen=True, eq=False)
class MoveChannels(Step):
    """Moves the channels to before the entity axes, or back."""

    to_first: bool


class Symmetrise(Step):
    """The mean over the permutations of axes of the same set."""


class Factors(Step):
    """The weight that in_scale, in_mix, out_scale and out_mix stand for."""

    def _type(self, *types: Type) -> Type:
        return replace(types[1], count=types[0].count)


class Growth(Step):
    """(n / typical_n) ** exponent, for each sample of the second input."""

    def _type(self, *types: Type) -> Type:
        return replace(types[0], batched=True)


@dataclass(frozen=True, eq=False)
class Biases(Step):
    """The sum of all biases, each on the cells of `target` that its pattern names."""

    target: TensorSpec
    patterns: tuple[Labels, ...]
    distinct: bool

    def _type(self, *types: Type) -> Type:
        return replace(types[0], sets=self.target.sets, count=None)


@dataclass(frozen=True, eq=False)
class Powers(Step):
    """The highest power of each set's 1 / n in the expanded weights of an output.

    Where a sample has its own n, each power gets output channels of its own: Widen
    makes room for them, and Fold combines them.
    """

    degrees: tuple[tuple[str, int], ...]

    def _type(self, *types: Type) -> Type:
        return Type()


class Widen(Step):
    """A parameter, with zeros for the output channels that its Powers need."""


class Fold(Step):
    """The output as the polynomial that its Powers describe."""


@dataclass(frozen=True, eq=False)
class Expand(Step):
    """The parameter `key` of orbit `ops`, as one of `free` ops with the same effect.

    Biases count as ops from order 0. A second input gives the Powers.
    """

    key: str
    pair: Pair
    ops: tuple[Op, ...]
    free: tuple[Op, ...]

    def _type(self, *types: Type) -> Type:
        return replace(types[0], count=len(self.free))
