"""The base of a graph network's Graphs: the one reader of `edge_index`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn

from ..pytorch.graphs import _features, _uncompiled
from .cells import _Cells
from .checks import _read_sizes
from .edges import _distinct, _edge_cells, _graph_sizes
from .indices import (
    _assert_none,
    _Indices,
    _outside_inference_mode,
    _sum_rows,
)
from .maps import _fenced, _prepare_map, _wide
from .segments import _SegmentSum

_AnyGraphs = TypeVar("_AnyGraphs", bound="_Graphs")


class _Graphs:
    """A batch of graphs, with the index tensors that its file's network reads."""

    order: ClassVar[int]  # of the network's largest tensor
    hops: ClassVar[int] = 0  # 0 where that tensor has every cell
    max_cells: ClassVar[int] = 2**27
    adds_repeats: ClassVar[bool]  # or else an edge has the mean of its repeats
    maps: ClassVar[Sequence[str]]  # those that the network moves rows along

    packing: Any
    ends: Sequence[Tensor]  # the source and the target of each distinct edge
    edge_of_column: Tensor  # for each column of the caller's edge_index

    def __init__(self, edge_index: Tensor, sizes: Any) -> None:
        _uncompiled(self._read)(edge_index, sizes, ahead=True)

    def _read(self, edge_index: Tensor, sizes: Any, ahead: bool = False) -> None:
        with _outside_inference_mode():
            batch = _read_sizes(sizes, ["n"], [edge_index])
            indices = batch.for_call()
            if not indices.is_traced and self.order > 1 and not self.hops:
                self._check_size(indices.host_count(("n",) * self.order))
            columns, nodes = _edge_cells(edge_index, indices), indices.count(["n"])
            self.ends, self.edge_of_column = _distinct(columns, nodes)
            self._index(batch)
            if ahead and not indices.is_traced:
                self._prepare(self._cells())

    def _check_size(self, cells: int) -> None:
        if cells > self.max_cells:
            what = "pairs" if self.order == 2 else "triples"
            raise ValueError(
                f"This batch has {cells:,} {what} of nodes, and the network a row for "
                f"each: the limit is Graphs.max_cells = {self.max_cells:,}. Use "
                "smaller batches, or keep only near pairs: generate the network with "
                "--local --order 2 --hops K."
            )

    def _index(self, batch: _Indices) -> None:
        """Call `_pack`, and set what else the network reads."""
        raise NotImplementedError

    def _pack(self, kind: Any, batch: _Indices, **cells: Tensor | None) -> None:
        """Set `packing` without checking the batch again. None means every pair."""
        pairs = "n", "n"
        batch.listed.update({(f"x.{name}", pairs): at for name, at in cells.items()})
        self.packing = object.__new__(kind)._hold(batch)
        complete = [pairs for at in cells.values() if at is None]
        self.packing._count([*kind.packed_axes, *complete])
        if cells and not batch.for_call().is_traced:
            self.packing._prepare()

    def _prepare(self, cells: _Cells) -> None:
        """Make now what the network would make when it first needs it."""
        for along in map(cells.map, self.maps):
            if not along.is_identity:
                _prepare_map(along)
                along.stages()
                along.divided(self.ends[0].new_ones(1), "mean", {})

    def _cells(self) -> _Cells:
        return _Cells(self.packing, type(self.packing))

    def _find(self, space: str, *cells: Tensor) -> Tensor:
        """The row of each cell in a space such as "[n,n]"."""
        graph = self.packing.space("n").sample.index_select(0, cells[0])
        return self._cells().space(space).find(graph, cells)

    @classmethod
    def _inputs(
        cls: type[_AnyGraphs],
        net: Any,
        x: Tensor,
        edge_index: Any,
        edge_attr: Tensor | None,
        batch: Tensor | None,
        batch_size: int | None,
    ) -> tuple[Tensor, _AnyGraphs, Tensor]:
        """A network's arguments, checked: x, the graphs and the edges' features."""
        x = _features("x", x, "nodes", net.node_channels)
        if not isinstance(graphs := edge_index, cls):
            graphs = object.__new__(cls)  # for one call, which makes what it needs
            graphs._read(edge_index, _graph_sizes(x, batch, batch_size))
        elif batch is not None or batch_size is not None:
            raise ValueError("Graphs has the sizes: leave out batch and batch_size.")
        return graphs._nodes(x), graphs, graphs._edges(edge_attr, net.edge_channels, x)

    def _nodes(self, x: Tensor) -> Tensor:
        if x.device != self.device:
            raise ValueError(
                f"x is on {x.device}, but the graphs on {self.device}: use .to(device)."
            )
        indices = self._cells().indices
        nodes = indices.count(["n"])
        if indices.host is not None:
            return _features("x", x, nodes, x.shape[1])
        # An export that knew the two counts to be equal would refuse a single node.
        is_wrong = indices.sizes["n"].sum() != x.shape[0]
        _assert_none(is_wrong, "x must have the rows that sizes give.")
        indices.shaped.update(indices.counts)
        return x.index_select(0, indices.arange(nodes))

    def _edges(self, edge_attr: Tensor | None, channels: int, x: Tensor) -> Tensor:
        """The features of each distinct edge. One more channel is 1 in each repeat."""
        columns = self.edge_of_column.shape[0]
        if edge_attr is None and not (channels and columns):
            edge_attr = x.new_zeros(columns, channels)
        edge_attr = _features("edge_attr", edge_attr, columns, channels)
        wide = nn.functional.pad(_wide(edge_attr), (0, 1), value=1)
        sums = _fenced(_sum_rows(wide, self.edge_of_column, self.ends[0].shape[0]))
        return (sums if self.adds_repeats else sums / sums[:, -1:]).to(edge_attr.dtype)

    @property
    def device(self) -> torch.device:
        return self.edge_of_column.device

    def to(self: _AnyGraphs, device: Any, non_blocking: bool = False) -> _AnyGraphs:
        """The same batch on `device`: this very object if it is there already."""
        return self._moved(lambda t: t.to(device=device, non_blocking=non_blocking))

    def cuda(
        self: _AnyGraphs, device: Any = None, non_blocking: bool = False
    ) -> _AnyGraphs:
        """The same batch on a GPU, by default the current one."""
        return self._moved(lambda tensor: tensor.cuda(device, non_blocking))

    def cpu(self: _AnyGraphs) -> _AnyGraphs:
        """The same batch on the CPU."""
        return self.to("cpu")

    def pin_memory(self: _AnyGraphs) -> _AnyGraphs:
        """The same batch in pinned memory, from which a GPU copies it faster."""
        return self._moved(lambda tensor: tensor.pin_memory())

    def _moved(self: _AnyGraphs, move: Callable[[Tensor], Tensor]) -> _AnyGraphs:
        sizes = self.packing._index_tensors.sizes["n"]
        if move(sizes) is sizes:
            return self
        state, moved = self._state(), object.__new__(type(self))
        made = state["indices"]["made"].items()  # only the CPU has segment sums
        state["indices"]["made"] = {
            key: x for key, x in made if not isinstance(x, _SegmentSum)
        }
        with _outside_inference_mode():
            moved._restore(_with_each_tensor(move, state))
            if moved.device.type not in ("cpu", "meta"):  # its kernels may differ
                moved._prepare(moved._cells())
        return moved

    def _state(self) -> dict[str, Any]:
        indices = vars(self.packing._index_tensors)
        names = "sizes", "listed", "host", "counts", "made", "sorted"
        kept = {name: indices[name] for name in names}
        return vars(self) | {"packing": type(self.packing), "indices": kept}

    def _restore(self, state: dict[str, Any]) -> None:
        kept = state.pop("indices")
        indices = _Indices(kept["sizes"], kept["listed"])
        vars(indices).update(kept)
        vars(self).update(state, packing=object.__new__(state["packing"]))
        self.packing._hold(indices)

    def __getstate__(self) -> dict[str, Any]:
        """All the values in one tensor: from a worker, each takes an open file."""
        values = []

        def outlined(tensor: Tensor) -> Tensor:
            values.append(tensor.flatten().long())
            return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")

        outline = _with_each_tensor(outlined, self._state())
        state = {"outline": outline, "sizes": list(map(len, values))}
        return state | {"values": torch.cat(values), "options": self._options()}

    def _options(self) -> tuple[int, int, bool]:
        return self.order, self.hops, self.adds_repeats

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("options", self._options()) != self._options():
            raise ValueError(
                "These Graphs were stored for a network with another --order, --hops "
                "or --local: build them again."
            )
        values = iter(state["values"].split(state["sizes"]))

        def filled(like: Tensor) -> Tensor:
            tensor: Tensor = next(values).view(like.shape).to(like.dtype, copy=True)
            return tensor

        with _outside_inference_mode():
            self._restore(_with_each_tensor(filled, state["outline"]))


def _with_each_tensor(change: Callable[[Tensor], Tensor], state: Any) -> Any:
    """A copy of nested containers. A tensor that stands twice is changed once."""
    private: Any = torch
    changed: dict[int, Tensor] = {}

    def leaf(x: Any) -> Any:
        if isinstance(x, _SegmentSum):
            x = copy.copy(x)
            vars(x).update(private.utils._pytree.tree_map(leaf, vars(x)))
        elif isinstance(x, Tensor):
            x = changed[id(x)] = changed[id(x)] if id(x) in changed else change(x)
        return x

    return private.utils._pytree.tree_map(leaf, state)
