"""Whole networks over sets or graphs, composed from the parts of a few layers."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal, get_args

from ..errors import PermeqError
from ..spec import options
from ..spec.layer import LayerSpec, layer_spec
from .output import Syntax

Data = Literal["set", "graph"]

CLASS_NAMES = {"set": "SetNetwork", "graph": "GraphNetwork"}
# 4 is the largest k with a complete k->k layer under the limit on ops.
MAX_ORDERS = {"set": 4, "graph": 3}


@dataclass(frozen=True)
class NetworkSpec:
    data: Data
    order: int
    product: bool
    local: bool
    hops: int | None
    tuned: bool
    native: bool
    triton: bool
    runtime: str | None
    class_name: str
    line_length: int

    syntax: ClassVar[Syntax] = "python"

    def arguments(self) -> list[str]:
        words = ["network", *["--data", self.data] * (self.data != "set")]
        words += ["--order", str(self.order)]
        flags = "product", "local", "tuned", "native", "triton"
        words += [f"--{flag}" for flag in flags if getattr(self, flag)]
        words += ["--hops", str(self.hops)] if self.hops else []
        words += ["--runtime", self.runtime] if self.runtime else []
        if self.class_name != CLASS_NAMES[self.data]:
            words += ["--class-name", self.class_name]
        return words + options.line_length_arguments(self.line_length)

    def layers(self) -> dict[str, LayerSpec]:
        """Each kind of layer by its role, in the order in which they run."""
        if self.local:
            return self._local_layers()
        k, first = self.order, {}
        if self.data == "set" and k > 1:
            first["first"] = self._layer(k, k, "input")
        if self.data == "graph" and k != 2:
            first["lift"] = self._layer(2, k)
        if self.product:
            first["products"] = self._product_layer()
        return first | {"hidden": self._layer(k, k), "pool": self._layer(k, 0)}

    def _local_layers(self) -> dict[str, LayerSpec]:
        """Of the products' layer, the network takes only the ops and the Packing."""
        spec = partial(layer_spec, native=self.native, line_length=self.line_length)
        signature, ops = "edge[n,n] * node[n] -> node[n]", "edge[ab]*node[a]->node[b]"
        if self.order == 1:
            return {
                "products": spec(
                    signature=signature, ops=ops, storage="sparse", triton=self.triton
                )
            }
        signature = "edge[n,n] * node[n], pair[n,n] * edge[n,n] -> node[n], pair[n,n]"
        ops += ", pair[ab]*edge[bc]->pair[ac]"
        return {
            "products": spec(
                signature=signature, ops=ops, storage="sparse", triton=self.triton
            ),
            "linear": spec(
                signature="node[n], pair[n,n]",
                storage="sparse" if self.hops else "packed",
                native=self.native and not self.hops,  # none for a sparse linear layer
            ),
        }

    def _layer(self, k1: int, k2: int, symmetric: str | None = None) -> LayerSpec:
        return layer_spec(
            k1,
            k2,
            symmetric=symmetric,
            storage="packed" if self.data == "graph" else "dense",
            tuned=self.tuned,
            native=self.native,
            class_name=f"{'Symmetric' if symmetric else ''}PermEq{k1}to{k2}",
            line_length=self.line_length,
        )

    def _product_layer(self) -> LayerSpec:
        """Its one op has k factors, the p-th with the summed index in place p."""
        cell, axes = "ijk"[: self.order], ",".join("n" * self.order)
        factors = {f"m{p}": cell.replace(index, "l") for p, index in enumerate(cell, 1)}
        signature = " * ".join(f"{name}[{axes}]" for name in factors) + f" -> [{axes}]"
        op = "*".join(f"{name}[{at}]" for name, at in factors.items()) + f"->[{cell}]"
        return layer_spec(
            signature=signature,
            ops=op,
            storage="packed",
            native=self.native,
            triton=self.triton,
            line_length=self.line_length,
        )

    def body(self) -> str:
        from ..backends.python.library import Library
        from ..backends.torch.network import network_source

        kind = "local" if self.local else self.data
        library = Library(self.line_length, self.runtime)
        slots = {"spec": self, "k": self.order}
        return network_source(kind, self.layers(), library, self.class_name, **slots)


def network_spec(
    order: int,
    *,
    data: str = "set",
    product: bool = False,
    local: bool = False,
    hops: int | None = None,
    tuned: bool = False,
    native: bool = False,
    triton: bool = False,
    runtime: str | None = None,
    class_name: str | None = None,
    line_length: int = options.DEFAULT_LINE_LENGTH,
) -> NetworkSpec:
    kind: Data = options.choice("data", data, get_args(Data))
    spec = NetworkSpec(
        kind,
        options.whole_number("order", order, 1, MAX_ORDERS[kind]),
        options.flag("product", product),
        options.flag("local", local),
        None if hops is None else options.whole_number("hops", hops, 1),
        options.flag("tuned", tuned),
        options.flag("native", native),
        options.flag("triton", triton),
        options.module_name("runtime", runtime),
        options.identifier(
            "class-name", CLASS_NAMES[kind] if class_name is None else class_name
        ),
        options.checked_line_length(line_length),
    )
    if spec.local and kind != "graph":
        raise PermeqError("--local follows a graph's edges: add --data graph")
    if spec.local and spec.product:
        raise PermeqError("--local has products of its own: leave --product out")
    if spec.local and spec.order > 2:
        raise PermeqError("--local is for --order 1 or 2: nodes, or pairs of nodes")
    if spec.hops and not (spec.local and spec.order == 2):
        raise PermeqError("--hops needs --local --order 2, whose pairs it limits")
    if spec.product and kind != "graph":
        raise PermeqError("--product is a block of graph networks: add --data graph")
    if spec.product and spec.order < 2:
        raise PermeqError("--product needs --order 2 or more: it multiplies matrices")
    if spec.triton and not (spec.product or spec.local):
        raise PermeqError("--triton has kernels for products: add --product or --local")
    if spec.tuned and kind == "graph":
        raise PermeqError("--tuned is for dense tensors; graph networks have --native")
    spec.layers()  # which refuse what they cannot do
    return spec
