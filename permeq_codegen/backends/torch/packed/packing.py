"""The Packing class of a file, which lists the maps that its layers run along."""

from collections.abc import Iterable, Iterator, Sequence

from ....core import Signature, TensorSpec, letters
from ....program.spaces import Derived, Listed, Map, Space
from ....program.storage import maps_in
from ...python.library import Library
from ...python.tables import literal
from ...render import render
from ..parts import LayerParts


def define_packing(layers: Sequence[LayerParts]) -> str:
    """One Packing for these layers of one file. A file's first call decides.

    They have the same storage and index sets, and if sparse the same listed tensors.
    """
    signature, library = layers[0].signature, layers[0].library
    sparse = layers[0].spec.storage == "sparse"
    maps = dict.fromkeys(each for layer in layers for each in maps_in(layer.program))
    fans: dict[str, str] = {}
    named = dict.fromkeys(
        space
        for each in maps
        for end in (each.source, each.target)
        for space in _made_from(end)
    )
    packed = [x.sets for layer in layers for x in layer.signature.inputs]
    source = render(
        "packed/packing.py.jinja",
        use=library.use,
        sparse=sparse,
        index_sets=literal(index_sets(signature)),
        inputs=_listed(signature.inputs),
        outputs=_listed(signature.outputs),
        together=literal(list(fans)) if fans else "",
        spaces={space.name: _making(space, library) for space in named},
        unlinked=[
            space_text(Space(sets), "self")
            for sets in dict.fromkeys(packed)
            if not (sparse and sets[1:]) and Space(sets) not in _ends(maps)
        ],
        maps={map_key(each, signature): _arguments(each) for each in maps},
    )
    library.use("pytorch.released.__getattr__")
    return library.define("Packing", source.strip())


def index_sets(signature: Signature) -> tuple[str, ...]:
    """A layer without axes still learns its number of samples from `sizes`."""
    return signature.sets or ("n",)


def map_key(each: Map, signature: Signature) -> str:
    """Such as "[ab] -> [a]", "[a:user] -> []" or "y[ab] -> x[ba]"."""
    source = letters(range(len(each.source.sets)))
    if len(signature.sets) > 1 and not each.source.name:
        source = ", ".join(map("{}:{}".format, source, each.source.sets))
    return f"{each.source.name}[{source}] -> {each.target.name}[{letters(each.axes)}]"


def space_text(space: Space, packing: str = "packing") -> str:
    """A tensor's space, as its Packing gives it."""
    if isinstance(space, Listed):
        return f'{packing}.{space.side}["{space.tensor.name}"]'
    return f"{packing}.space({', '.join(map(literal, space.sets))})"


def _ends(maps: Iterable[Map]) -> set[Space]:
    return {end for each in maps for end in (each.source, each.target)}


def _made_from(space: Space) -> Iterator[Space]:
    if isinstance(space, Derived):
        yield from _made_from(space.of)
    if space.name:
        yield space


def _making(space: Space, library: Library) -> str:
    if not isinstance(space, Derived):
        return space_text(space, "self")
    helper = library.use(f"packing.listed._{space.how}")
    return f"once({', '.join([helper, space.of.name, *map(str, space.axes)])})"


def _arguments(each: Map) -> str:
    ends = (end.name or space_text(end, "self") for end in (each.source, each.target))
    return ", ".join([*ends, *map(str, each.axes)])


def _listed(tensors: Iterable[TensorSpec]) -> str:
    return literal({tensor.name: tensor.sets for tensor in tensors if tensor.order > 1})
