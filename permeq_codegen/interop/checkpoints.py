"""Reading another implementation's state_dict, as its entry in `peers` says."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import torch
from torch import nn

from ..core import Op, parse_ops
from ..core.listing import some
from ..errors import PermeqError
from ..spec.options import choice
from .convert import Size, assign
from .form import FACTORS, Form, Values, layer_form, multiplied_out
from .mlp import read_np_linear
from .peers import PEERS, Layer, Peer


def load_peer_weights(
    layer: Any,
    state_dict: Mapping[str, Any],
    peer: str = "ign",
    *,
    prefix: str = "",
    n: Size = None,
    **settings: Any,
) -> None:
    """Make the generated `layer` compute what a peer's layer did, in place.

    `peer` is "ign", "pelican", "permeqlayers", "hot" or "nfn", and `prefix` is the
    old layer's path in a larger model. A checkpoint does not say how its layer was
    built, so give the old constructor's arguments as `settings`; those left out
    take the peer's defaults. Where the two layers can agree at one size only,
    give it as `n`. Ops, biases and exponents that the peer lacks become 0. Without
    an exact equivalent this raises PermeqError and changes nothing.
    """
    name = choice("peer", peer, list(PEERS))
    described = PEERS[name]
    target = layer_form(layer, "layer")
    parameters = _parameters(state_dict, prefix, described)
    chosen = _settings(name, described, settings)
    # Showing the defaults too lets a reader spot a setting that they left out.
    shown = [f"{k}={v!r}" for k, v in chosen.items() if described.settings[k].matters]
    source = Form(
        name=f"{name}'s layer" + f" ({', '.join(shown)})" * bool(shown),
        signature=target.signature,
        ops={},
        biases=target.biases,
        basis=described.basis,
        scale=described.scale(chosen),
        typical_n=described.typical_n(chosen),
    )
    if name == "nfn":
        read = partial(_tensors, parameters, source.name)
        ops, values = read_np_linear(layer, target.signature, read)
        assign(layer, target, replace(source, ops=ops), values, n)
        return
    old = _matching_layer(name, described, target, chosen)
    [pair], [bias] = target.ops, target.biases
    source = replace(
        source,
        ops={pair: tuple(parse_ops(old.slots))},
        biases={bias: tuple(Op.of("", pattern) for pattern in old.biases.values())},
        scale=old.scale or source.scale,
    )
    if source.basis != target.basis:
        raise PermeqError(
            f"{source.name} is in the {source.basis} basis and {target.name} is not: "
            f"generate it with --basis {source.basis} (copy_weights can change the "
            "basis afterwards)"
        )
    assign(layer, target, source, _values(parameters, described, old, source, layer), n)


def _parameters(
    state_dict: Mapping[str, Any], prefix: str, peer: Peer
) -> dict[str, Any]:
    """The entries under `prefix`, which must hold a weight of this peer."""
    if not isinstance(state_dict, Mapping):
        raise PermeqError(
            "state_dict must map names to tensors, as model.state_dict() does; "
            f"got {type(state_dict).__name__}"
        )
    start = prefix.removesuffix(".") + "." if prefix else ""
    found = {
        k.removeprefix(start): v for k, v in state_dict.items() if k.startswith(start)
    }
    weights = [next(iter(storage.axes)) for storage in peer.storages]
    if not any(weight in found for weight in weights):
        places = [
            repr(key.removesuffix(weight))
            for key in state_dict
            for weight in weights
            if f".{key}".endswith(f".{weight}")
        ]
        hint = f"its keys are {some(list(state_dict))}. Is it from another peer?"
        raise PermeqError(
            f"state_dict has no {' or '.join(repr(start + w) for w in weights)}: "
            + (f"pass prefix= one of {some(places)}" if places else hint)
        )
    for key in found:
        if reason := peer.refused.get(key.partition(".")[0]):
            raise PermeqError(f"cannot load {start + key!r}: {reason}")
    return found


def _settings(name: str, peer: Peer, given: Mapping[str, Any]) -> dict[str, Any]:
    chosen = {key: setting.default for key, setting in peer.settings.items()}
    for key, value in given.items():
        if key not in peer.settings:
            raise PermeqError(
                f"{name} has no setting {key!r}; its settings are "
                f"{', '.join(peer.settings)}, beside prefix and n"
            )
        chosen[key] = getattr(value, "__name__", value)  # a function goes by its name
        if not peer.settings[key].accepts(chosen[key]):
            raise PermeqError(
                f"cannot load {name}'s {key}={value!r}: {peer.settings[key].otherwise}"
            )
    if objection := peer.objection(chosen):
        raise PermeqError(f"cannot load {name}'s layer: {objection}")
    return chosen


def _matching_layer(
    name: str, peer: Peer, target: Form, settings: Mapping[str, Any]
) -> Layer:
    by_orders: dict[str, list[Layer]] = {}
    for layer in peer.layers:
        op = parse_ops(layer.slots)[0]
        by_orders.setdefault(f"{op.k1}->{op.k2}", []).append(layer)
    if target.orders not in by_orders:
        raise PermeqError(
            f"{name} has no {target.orders} layer that can be loaded, only "
            f"{', '.join(sorted(by_orders))}"
        )
    known = []
    for layer in by_orders[target.orders]:
        if all(settings[key] in values for key, values in layer.when.items()):
            return layer
        known += [f"{key}={v!r}" for key, values in layer.when.items() for v in values]
    raise PermeqError(
        f"{name}'s {target.orders} layer can be loaded only with {' or '.join(known)}"
    )


def _values(
    parameters: Mapping[str, Any], peer: Peer, old: Layer, form: Form, layer: Any
) -> Values:
    """The checkpoint under our names, with a row for each of the peer's slots."""
    [(pair, ops)] = form.ops.items()
    sizes = {"slots": len(ops), "in": layer.in_channels, "out": layer.out_channels}
    sizes["powers"] = len(ops) - old.without_exponent
    storage = next(s for s in peer.storages if next(iter(s.axes)) in parameters)
    expected = dict(storage.axes)
    has_bias = not peer.bias_is_optional or parameters.keys() & old.biases.keys()
    if has_bias:
        expected |= dict.fromkeys(old.biases, old.bias_axes)
    if form.typical_n is not None:
        expected[peer.exponent] = "1 in powers" + " 1" * pair.target.order
    if (peer.exponent in parameters) != (peer.exponent in expected):
        raise PermeqError(
            f"state_dict has {'no' if form.typical_n else 'the'} learned exponents "
            f"{peer.exponent!r}, unlike {form.name}: pass the config that it was "
            "trained with, which has exponents if it is 'M' or 'S'"
        )
    shapes = {
        key: [prod(sizes.get(f, 1) for f in axis.split("*")) for axis in axes.split()]
        for key, axes in expected.items()
    }
    tensors = _tensors(parameters, form.name, shapes)
    values = storage.values(*(tensors[key] for key in storage.axes))
    if "weight" not in values:
        values["weight"] = multiplied_out(*(values[kind] for kind in FACTORS))
    values["weight"] = values["weight"].reshape(len(ops), sizes["in"], sizes["out"])
    if has_bias:
        values["bias"] = torch.stack([tensors[key].flatten() for key in old.biases])
    if form.typical_n is not None:
        powers = tensors[peer.exponent].reshape(sizes["in"], -1)
        values["exponent"] = nn.functional.pad(powers, [old.without_exponent, 0]).T
    return values


def _tensors(
    parameters: Mapping[str, Any], name: str, shapes: Mapping[str, list[int]]
) -> Values:
    """`parameters` in float64, if they have exactly these names and shapes."""
    missing = [key for key in shapes if key not in parameters]
    extra = [key for key in parameters if key not in shapes]
    if missing or extra:
        fault = f"lacks {some(missing)}" if missing else f"also has {some(extra)}"
        raise PermeqError(
            f"{name} for these tensors has the parameters {some(list(shapes))}, but "
            f"state_dict {fault}: check peer, k1 and k2, or the signature"
        )
    tensors = {}
    for key, shape in shapes.items():
        tensor = torch.as_tensor(parameters[key], dtype=torch.float64, device="cpu")
        if list(tensor.shape) != shape:
            raise PermeqError(
                f"{name} would have {key!r} of shape {shape}, but state_dict has "
                f"{list(tensor.shape)}: check the layer's channels and orders, and "
                "the peer and its settings"
            )
        tensors[key] = tensor.detach()
    return tensors
