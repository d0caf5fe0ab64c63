"""Reading another implementation's state_dict, as its entry in `peers` says."""

from collections.abc import Mapping
from math import prod
from typing import Any

import torch
from torch import Tensor

from ..core import Op, parse_ops
from ..core.listing import some
from ..errors import PermeqError
from ..spec.options import choice
from .convert import assign
from .form import Form, layer_form
from .peers import PEERS, Layer, Peer


def load_peer_weights(
    layer: Any,
    state_dict: Mapping[str, Any],
    peer: str = "ign",
    *,
    prefix: str = "",
    n: int | None = None,
    **settings: Any,
) -> None:
    """Make the generated `layer` compute what a peer's layer did, in place.

    `peer` is "ign", "pelican", "permeqlayers" or "hot", and `prefix` is the old
    layer's path in a larger model. A checkpoint does not say how its layer was
    built, so give the old constructor's arguments as `settings`; those left out
    take the peer's defaults. Where the two layers can agree at one size only,
    give it as `n`. Ops and biases that the peer lacks become 0. Without an exact
    equivalent this raises PermeqError and changes nothing.
    """
    name = choice("peer", peer, list(PEERS))
    described = PEERS[name]
    target = layer_form(layer, "layer")
    parameters = _parameters(state_dict, prefix, described)
    chosen = _settings(name, described, settings)
    old = _matching_layer(name, described, target, chosen)
    # Showing the defaults too lets a reader spot a setting that they left out.
    shown = [f"{k}={v!r}" for k, v in chosen.items() if described.settings[k].matters]
    source = Form(
        name=f"{name}'s layer ({', '.join(shown)})",
        ops=tuple(parse_ops(old.slots)),
        biases=tuple(Op.of("", pattern) for pattern in old.biases.values()),
        basis=described.basis,
        scale=old.scale or described.scale(chosen),
    )
    if source.basis != target.basis:
        raise PermeqError(
            f"{source.name} is in the {source.basis} basis and {target.name} is not: "
            f"generate it with --basis {source.basis} (copy_weights can change the "
            "basis afterwards)"
        )
    sizes = {
        "slots": len(source.ops),
        "in": layer.in_channels,
        "out": layer.out_channels,
    }
    weight, bias = _tensors(parameters, described, old, sizes, source.name)
    assign(layer, target, source, weight, bias, n)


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
    own = {
        k.removeprefix(start): v for k, v in state_dict.items() if k.startswith(start)
    }
    weights = [next(iter(storage.axes)) for storage in peer.storages]
    if not any(weight in own for weight in weights):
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
    for key in own:
        if reason := peer.refused.get(key.partition(".")[0]):
            raise PermeqError(f"cannot load {start + key!r}: {reason}")
    return own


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


def _tensors(
    parameters: Mapping[str, Any],
    peer: Peer,
    layer: Layer,
    sizes: Mapping[str, int],
    name: str,
) -> tuple[Tensor, Tensor | None]:
    """The weight as [slots, in, out], and any biases as [patterns, out]."""
    storage = next(s for s in peer.storages if next(iter(s.axes)) in parameters)
    expected = dict(storage.axes)
    has_bias = not peer.bias_is_optional or parameters.keys() & layer.biases.keys()
    if has_bias:
        expected |= dict.fromkeys(layer.biases, layer.bias_axes)
    if parameters.keys() != expected.keys():
        raise PermeqError(
            f"{name} with these orders has the parameters {some(list(expected))}, "
            f"but state_dict has {some(list(parameters))}: check peer, k1 and k2"
        )
    tensors = {}
    for key, axes in expected.items():
        tensor = torch.as_tensor(parameters[key], dtype=torch.float64, device="cpu")
        shape = [
            prod(sizes.get(factor, 1) for factor in axis.split("*"))
            for axis in axes.split()
        ]
        if list(tensor.shape) != shape:
            raise PermeqError(
                f"{name} would have {key!r} of shape [{', '.join(axes.split())}] = "
                f"{shape}, but state_dict has {list(tensor.shape)}: check the layer's "
                "channels and orders, and the peer and its settings"
            )
        tensors[key] = tensor
    weight = storage.weight(*(tensors[key] for key in storage.axes))
    weight = weight.reshape(sizes["slots"], sizes["in"], sizes["out"])
    if not has_bias:
        return weight, None
    return weight, torch.stack([tensors[key].flatten() for key in layer.biases])
