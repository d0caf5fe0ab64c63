"""Hand-written implementations, described as data.

To add one, list its slots in its own order, name its parameters and say how it
scales a sum. Op names are those of this project.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import perm
from numbers import Real
from typing import Any

from torch import Tensor

from ..core import Term
from .form import FACTORS, Scale, Sizes, Values, fixed_mean, mean, plain_sum


@dataclass(frozen=True)
class Setting:
    """An argument of the peer's constructor, and the values that we can match."""

    default: object
    accepts: Callable[[Any], bool] = lambda value: True
    otherwise: str = ""
    matters: bool = True


# It has no effect, or the parameters' names already show it.
_IGNORED = Setting(None, matters=False)


@dataclass(frozen=True)
class Storage:
    """Parameters, by their axes, and how they make `weight` or its factors."""

    axes: Mapping[str, str]
    values: Callable[..., Values]


@dataclass(frozen=True)
class Layer:
    """One layer class, as built when each setting in `when` has a listed value."""

    slots: str
    biases: Mapping[str, str]
    bias_axes: str = "out"
    scale: Scale | None = None
    when: Mapping[str, Sequence[object]] = field(default_factory=dict)
    without_exponent: int = 0  # leading slots


@dataclass(frozen=True)
class Peer:
    basis: str
    storages: Sequence[Storage]
    layers: Sequence[Layer]
    settings: Mapping[str, Setting]
    scale: Callable[[Mapping[str, Any]], Scale] = lambda settings: plain_sum
    # Why these settings, taken together, cannot be loaded; empty if they can.
    objection: Callable[[Mapping[str, Any]], str] = lambda settings: ""
    bias_is_optional: bool = False
    # With settings that give it exponents of n / typical_n: that size.
    typical_n: Callable[[Mapping[str, Any]], float | None] = lambda settings: None
    exponent: str = ""
    # Parameters that have no equivalent here, by the start of their names.
    refused: Mapping[str, str] = field(default_factory=dict)


def _one_of(*values: object, why: str = "") -> Setting:
    """A setting whose default is the first of `values`."""
    listed = " or ".join(map(repr, values))
    otherwise = f"{why}only {listed} can be loaded"
    return Setting(values[0], values.__contains__, otherwise, len(values) > 1)


def _slots_last(name: str) -> Storage:
    return Storage({name: "in out slots"}, lambda w: {"weight": w.permute(2, 0, 1)})


def _from(inputs: str, outputs: str) -> str:
    return " ".join(f"{inputs}->{pattern}" for pattern in outputs.split())


_IGN_1_TO_2 = "a->aa a->bb a->ba a->ab a->bc"
_IGN_2_TO_1 = "aa->a aa->b ab->a ab->b ab->c"
_IGN_2_TO_2 = """aa->aa aa->bb ab->aa ab->bb ab->cc ab->bc ab->ac ab->cb ab->ca ab->ab
    ab->ba aa->ab aa->ba aa->bc ab->cd"""

# github.com/HyTruongSon/InvariantGraphNetworks-PyTorch at da9fdaa
_IGN = Peer(
    basis="diagram",
    storages=[_slots_last("coeffs")],
    layers=[
        Layer("a->a a->b", {"bias": "a"}, "1 out 1"),
        Layer(_IGN_1_TO_2, {"bias": "ab"}, "1 out 1 1"),
        Layer(_IGN_2_TO_1, {"bias": "a"}, "1 out 1"),
        Layer(_IGN_2_TO_2, {"all_bias": "ab", "diag_bias": "aa"}, "1 out 1 1"),
    ],
    settings={"normalization": _one_of("inf", None), "normalization_val": _IGNORED},
    scale=lambda settings: mean if settings["normalization"] else plain_sum,
)


def _factors(c00: Tensor, c01: Tensor, c10: Tensor, c11: Tensor) -> Values:
    return dict(zip(FACTORS, (c00.T, c10, c01.T, c11), strict=True))


def _pelican_objection(settings: Mapping[str, Any]) -> str:
    activation = settings["activation"]
    if activation == "identity":
        return ""
    if settings["activate_agg"]:
        return (
            "activate_agg=True puts the activation between the ops and the weights, so "
            "no linear layer matches. Leave it out to load the weights alone; then "
            "call construct_ops, scale each op, apply the activation, and mix with "
            "layer.weight, as docs/migrating.md shows"
        )
    if activation and settings["activate_lin"]:
        return (
            f"it ends in activation={activation!r}, and generated layers are linear. "
            "Leave that setting out and apply the activation to the layer's output"
        )
    return ""


# github.com/abogatskiy/PELICAN at 112ce9b
_PELICAN = Peer(
    basis="diagram",
    storages=[
        _slots_last("coefs"),
        Storage(
            {
                "coefs00": "in slots",
                "coefs01": "out slots",
                "coefs10": "in out",
                "coefs11": "in out",
            },
            _factors,
        ),
    ],
    layers=[
        Layer("a->aa a->ba a->ab a->bb a->bc", {"bias": "ab"}),
        Layer("ab-> aa->", {"bias": ""}, "1 out"),
        Layer("aa->a ab->a ab->b aa->b ab->c", {"bias": "a"}),
        Layer(
            """ab->ab ab->ba aa->aa aa->ba aa->ab ab->bb ab->cb ab->bc ab->aa ab->ca
            ab->ac aa->bc aa->bb ab->cd ab->cc""",
            {"bias": "ab", "diag_bias": "aa"},
            without_exponent=5,
        ),
    ],
    settings={
        "config": _one_of(
            *"smSM",
            why="several letters mix aggregations, and the others are not linear; ",
        ),
        "average_nobj": Setting(
            49, lambda n: isinstance(n, Real) and float(n) > 0, "it must be positive"
        ),
        "activation": Setting(None, matters=False),
        "activate_agg": Setting(False, matters=False),
        "activate_lin": Setting(True, matters=False),
        "folklore": _one_of(
            False,
            why="its 16th op multiplies x by itself, so compute that op beside the 15 "
            "of construct_ops and mix them yourself; ",
        ),
        "ops_func": replace(_one_of(None, "eops_2_to_2"), matters=False),
        **dict.fromkeys(
            ["in_dim", "out_dim", "factorize", "device", "dtype"], _IGNORED
        ),
    },
    objection=_pelican_objection,
    scale=lambda settings: (
        mean
        if settings["config"] in "mM"
        else fixed_mean({"n": settings["average_nobj"]})
    ),
    bias_is_optional=True,
    typical_n=lambda settings: (
        settings["average_nobj"] if settings["config"].isupper() else None
    ),
    exponent="alphas.0",
)


def _at_least_one_division(term: Term, sizes: Sizes) -> float:
    return min(mean(term, sizes), 1 / sizes["n"])


# github.com/horacepan/permeqlayers at ee43a17
_PERMEQLAYERS = Peer(
    basis="diagram",
    storages=[_slots_last("coefs")],
    layers=[
        Layer(_IGN_1_TO_2, {"bias": "ab"}, "1 out 1 1"),
        Layer(_IGN_2_TO_1, {"bias": "a"}, "1 out 1"),
        *(
            Layer(
                slots,
                {"bias": "ab", "diag_bias": "aa"},
                "1 out 1 1",
                _at_least_one_division,
                when={"ops_func": functions},
            )
            for slots, functions in (
                (_IGN_2_TO_2, ["default", "eops_2_to_2"]),
                (_IGN_2_TO_2.replace("ab->bb", "ab->aa"), [None, "ops_2_to_2"]),
            )
        ),
        Layer(
            _from("a", "bcd abc bac bca"),
            {"bias": "abc"},
            "1 out 1 1 1",
            mean,
            when={"ops_func": ["default", None, "eset_ops_1_to_3"]},
        ),
        Layer(
            _from(
                "abc",
                """def abd adb dab acd adc dac bcd bdc dbc ade dae dea bde dbe deb cde
                dce dec""",
            ),
            {"bias": "abc"},
            "1 out 1 1 1",
            mean,
            when={"ops_func": ["default", None, "set_ops_3_to_3", "eset_ops_3_to_3"]},
        ),
        Layer(
            _from(
                "abcd",
                """efgh abce abec aebc eabc abde abed aebd eabd acde aced aecd eacd
                bcde bced becd ebcd abef aebf eabf aefb eafb efab acef aecf eacf aefc
                eafc efac bcef becf ebcf befc ebfc efbc adef aedf eadf aefd eafd efad
                bdef bedf ebdf befd ebfd efbd cdef cedf ecdf cefd ecfd efcd aefg eafg
                efag efga befg ebfg efbg efgb cefg ecfg efcg efgc defg edfg efdg
                efgd""",
            ),
            {"bias": "abcd"},
            "1 out 1 1 1 1",
            when={"ops_func": ["default", None, "set_ops_4_to_4", "eset_ops_4_to_4"]},
        ),
    ],
    settings={"ops_func": Setting("default")},
)


def _mean_of_distinct_terms(term: Term, sizes: Sizes) -> float:
    free = int(sizes["n"]) - len(set(term.op.outputs))
    terms = perm(max(free, 0), len(term.op.summation))
    return 1 / terms if terms else 0.0


# github.com/jw9730/hot at d6d1014. cfg="light" keeps only the leading slots.
_HOT = Peer(
    basis="orbit",
    storages=[Storage({"weight.weight": "slots*in out"}, lambda w: {"weight": w})],
    layers=[
        Layer(
            " ".join(slots.split()[:count]),
            {f"bias.bias.{i}": pattern for i, pattern in enumerate(biases)},
            when={"cfg": [cfg]},
        )
        for slots, light, biases in (
            ("a->", 1, [""]),
            ("a->a a->b", 1, ["a"]),
            ("a->aa a->ba a->ab a->bb a->bc", 3, ["ab", "aa"]),
            ("aa-> ab->", 2, [""]),
            ("aa->a ab->a ab->b aa->b ab->c", 1, ["a"]),
            (
                """aa->aa ab->ab ab->ba aa->ab aa->ba ab->bb ab->aa ab->cb ab->ac
                ab->ca ab->bc aa->bb ab->cc aa->bc ab->cd""",
                5,
                ["ab", "aa"],
            ),
        )
        for cfg, count in (("default", None), ("light", light))
    ],
    settings={
        "normalize": _one_of(True, False),
        "cfg": _one_of("default", "light"),
        "bias": _IGNORED,
    },
    scale=lambda settings: (
        _mean_of_distinct_terms if settings["normalize"] else plain_sum
    ),
    bias_is_optional=True,
)

_EMBEDDED = (
    "io_embed=True adds embeddings to the inputs, which no equivariant layer does. "
    "Load without in_embed, out_embed and out_bias_embed, and add them to x yourself"
)

# NPLinear of nfn 0.1.2. Its slots depend on the network, so `mlp` lists them.
_NFN = Peer(
    basis="diagram",
    storages=[Storage({"layer_0.weight": "out in 1 1"}, dict)],
    layers=[],
    settings={
        "io_embed": Setting(False, lambda on: not on, _EMBEDDED, matters=False),
        **dict.fromkeys(
            ["network_spec", "in_channels", "out_channels", "init_type"], _IGNORED
        ),
    },
    scale=lambda settings: mean,
    refused={"in_embed": _EMBEDDED},
)

PEERS = {
    "ign": _IGN,
    "pelican": _PELICAN,
    "permeqlayers": _PERMEQLAYERS,
    "hot": _HOT,
    "nfn": _NFN,
}
