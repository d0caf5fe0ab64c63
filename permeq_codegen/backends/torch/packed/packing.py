"""The Packing class of a file, and the names by which it knows spaces and maps."""

from collections.abc import Iterable, Iterator, Sequence

from ....core import Signature, TensorSpec, letters
from ....program.products import contraction
from ....program.spaces import Derived, Listed, Map, Space
from ....program.steps import Step, Update
from ....program.storage import maps_in, space_of
from ....spec.layer import LayerSpec
from ...python.tables import literal
from ...render import render
from ...updates import spelled_map
from ..parts import LayerParts


def define_packing(layers: Sequence[LayerParts]) -> str:
    """One Packing for these layers of one file.

    They have the same storage and index sets, and if sparse the same listed tensors.
    """
    signature, library = layers[0].signature, layers[0].library
    sparse = layers[0].spec.storage == "sparse"
    sides = (side for x in layers for side in (x.signature.inputs, x.signature.outputs))
    packed = [x.sets for side in sides for x in side if not (sparse and x.order > 1)]
    sorted_maps = (
        map_key(each)
        for layer in layers
        for each in maps_in(layer.program)
        if each.source.name or each.target.name
    )
    contractions = (name for layer in layers for name in sparse_products(layer))
    source = render(
        "packed/packing.py.jinja",
        sparse=sparse,
        needs_all=True,
        use=library.use,
        literal=literal,
        index_sets=literal(index_sets(signature)),
        packed_axes=literal(list(dict.fromkeys(packed))),
        inputs=_listed(signature.inputs),
        outputs=_listed(signature.outputs),
        sorted_maps=list(dict.fromkeys(sorted_maps)),
        contractions=list(dict.fromkeys(contractions)),
    )
    library.use("pytorch.released.__getattr__")
    return library.define("Packing", source.strip())


def sparse_products(layer: LayerParts) -> Iterator[str]:
    for step in layer.program.statements if layer.spec.storage == "sparse" else ():
        if update := contraction(step):
            from ...formula.products import contractions_of  # which imports sympy

            cells = listed_names(step, update, layer.spec)
            yield from contractions_of(layer.library, layer.spec).sparse_steps(
                update, cells
            )


def index_sets(signature: Signature) -> tuple[str, ...]:
    """A layer without axes still learns its number of samples from `sizes`."""
    return signature.sets or ("n",)


def map_key(each: Map) -> str:
    source, target = (
        space_name(s) if s.name else "" for s in (each.source, each.target)
    )
    return spelled_map(source, each.source.sets, target, each.axes)


def space_name(space: Space) -> str:
    """Such as "[n,n]", "x.edge", "y(mirrored)" or "x(aab->b)", in any file."""
    if isinstance(space, Listed):
        side = "x" if space.side == "inputs" else "y"
        return f"{side}.{space.tensor.name}" if space.tensor.name else side
    if not isinstance(space, Derived):
        return f"[{','.join(space.sets)}]"
    if space.how == "with_mirror_images":
        return f"{space_name(space.of)}(mirrored)"
    origin, pattern, kept = _as_one_op(space)
    labels = list(dict.fromkeys(pattern))
    left, right = (letters(map(labels.index, side)) for side in (pattern, kept))
    return f"{space_name(origin)}({left}->{right})"


def space_names(step: Step, contraction: Update) -> list[str]:
    """Those of a contraction's factors, and then of its result."""
    values = (*(factor.value for factor in contraction.factors), step)
    return [space_name(space_of(value)) for value in values]


def listed_names(step: Step, contraction: Update, spec: LayerSpec) -> list[str]:
    """The same in sparse storage, with "" where every cell has a row."""
    values = (*(factor.value for factor in contraction.factors), step)
    rows = [space_of(value).rows for value in values] * (spec.storage == "sparse")
    return [space_name(space) if space.name else "" for space in rows]


def _as_one_op(space: Space) -> tuple[Space, list[int], list[int]]:
    """A chain of sums and diagonals: its origin, the labels there, and those kept."""
    if not isinstance(space, Derived) or space.how == "with_mirror_images":
        return space, [*range(len(space.sets))], [*range(len(space.sets))]
    origin, pattern, kept = _as_one_op(space.of)
    if space.how == "projected":
        return origin, pattern, [kept[axis] for axis in space.axes]
    first, second = (kept[axis] for axis in space.axes)
    pattern = [first if label == second else label for label in pattern]
    return origin, pattern, [label for label in kept if label != second]


def _listed(tensors: Iterable[TensorSpec]) -> str:
    return literal({tensor.name: tensor.sets for tensor in tensors if tensor.order > 1})
