"""Count the pairs of graphs that an untrained GraphNetwork cannot tell apart.

Two graphs count as alike if their outputs differ by little more than rounding, which is
measured on relabelled copies. The Weisfeiler-Leman test (1-WL) is counted beside it.
"""

import warnings
from pathlib import Path

import networkx as nx
import torch
from harness import (
    InputError,
    add_graph_options,
    graph_cells,
    graph_network,
    make_parser,
    path,
    report,
    run,
)
from torch import Tensor, nn
from tqdm import tqdm

WIDTH = 16
OUTPUTS = 8
MARGIN = 10  # the threshold, as a multiple of the largest rounding error seen
BATCH_CELLS = 30_000


def read_graph6(file: Path) -> list[nx.Graph]:
    graphs: list[nx.Graph] = []
    for number, line in enumerate(file.read_bytes().splitlines(), 1):
        try:
            graphs += map(nx.from_graph6_bytes, line.split())
        except (nx.NetworkXError, ValueError, IndexError):
            raise InputError(f"{file}, line {number}: not a graph in graph6") from None
    if len(graphs) < 2:
        raise InputError(f"{file} must hold two graphs or more, got {len(graphs)}")
    return graphs


@torch.no_grad()
def outputs(model: nn.Module, graphs: list[Tensor], batch_size: int) -> Tensor:
    """[graphs, OUTPUTS] from adjacency matrices. All nodes have the same feature."""
    results = []
    for start in tqdm(range(0, len(graphs), batch_size), unit="batch"):
        part = graphs[start : start + batch_size]
        sizes = torch.tensor([len(adjacency) for adjacency in part])
        starts = sizes.cumsum(0) - sizes
        edges = [a.nonzero() + first for a, first in zip(part, starts, strict=True)]
        batch = torch.repeat_interleave(sizes)
        x = torch.ones(len(batch), 1, dtype=torch.float64)
        results.append(model(x, torch.cat(edges).T, None, batch, len(part)))
    return torch.cat(results)


def relabelled(adjacency: Tensor) -> Tensor:
    order = torch.randperm(len(adjacency))
    return adjacency[order][:, order]


def compare(y: Tensor, colours: Tensor, threshold: float) -> tuple[int, int, float]:
    """The pairs alike, those of them with one colour, and the least gap of the rest."""
    alike = shared = 0
    gap = torch.inf
    for i in range(len(y) - 1):
        distances = (y[i + 1 :] - y[i]).abs().amax(1)
        close = distances <= threshold
        alike += int(close.sum())
        shared += int((colours[i + 1 :][close] == colours[i]).sum())
        gap = min(gap, float(distances.masked_fill(close, torch.inf).min()))
    return alike, shared, gap


def wl_colours(graphs: list[nx.Graph]) -> Tensor:
    """A number for each graph: the same just where 1-WL finds no difference."""
    rounds, numbers = max(map(len, graphs)) + 1, dict[str, int]()
    with warnings.catch_warnings(action="ignore"):  # of other versions' hashes
        hashes = [nx.weisfeiler_lehman_graph_hash(g, iterations=rounds) for g in graphs]
    return torch.tensor([numbers.setdefault(each, len(numbers)) for each in hashes])


def main() -> None:
    parser = make_parser(__doc__, order=2, curve=False)
    parser.add_argument("--data", type=path, required=True, help="a file in graph6")
    add_graph_options(parser, layers=4)
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    graphs = read_graph6(args.data)
    matrices = [torch.tensor(nx.to_numpy_array(graph, dtype=bool)) for graph in graphs]
    n = max(1, *map(len, graphs))
    kind = graph_network(args, n)
    model = kind(
        1, 0, WIDTH, OUTPUTS, args.layers, aggregation="sum", reference_n=n / 2
    )
    model.double().eval()
    batch_size = max(1, BATCH_CELLS // graph_cells(args, n))
    y = outputs(model, matrices, batch_size)
    again = outputs(model, list(map(relabelled, matrices)), batch_size)
    last_digit = torch.finfo(y.dtype).eps * y.abs().max()
    threshold = MARGIN * float(max((y - again).abs().max(), last_digit))

    colours = wl_colours(graphs)
    alike, shared, gap = compare(y, colours, threshold)
    report(
        args,
        model,
        pairs=len(graphs) * (len(graphs) - 1) // 2,
        alike=alike,
        alike_for_wl=sum(k * (k - 1) // 2 for k in colours.bincount().tolist()),
        alike_for_both=shared,
        threshold=float(f"{threshold:.1e}"),
        least_gap=float(f"{gap:.1e}") if gap < torch.inf else None,
        product=args.product,
    )


if __name__ == "__main__":
    run(main)
