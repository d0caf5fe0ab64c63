"""Compare the aggregations on sparse graphs: learn the sum of the neighbours' degrees.

A 2->k layer, a ReLU and a k->1 layer read the adjacency matrices of a TU data set. They
train on four fifths of the graphs, and are scored on the nodes of the others.
"""

import torch
from harness import Descent, InputError, layer, make_parser, path, positive, report, run
from torch import Tensor, nn
from tqdm import trange
from tu_data import read_graphs

WIDTH = 16
BATCH = 16
RATE = 0.01
MOST_CELLS = 100_000_000  # all the graphs are padded at once


class Model(nn.Module):
    def __init__(self, order: int, aggregation: str, reference_n: float | None) -> None:
        super().__init__()
        settings = {"aggregation": aggregation, "reference_n": reference_n}
        self.first = layer(2, order, 1, WIDTH, **settings)
        self.second = layer(order, 1, WIDTH, 1, **settings)

    def forward(self, adjacency: Tensor, mask: Tensor) -> Tensor:
        """One number for each real node."""
        hidden = self.first(adjacency.unsqueeze(-1), mask).relu()
        y: Tensor = self.second(hidden, mask)[mask].squeeze(-1)
        return y


def main() -> None:
    parser = make_parser(__doc__, order=2, curve=False)
    add = parser.add_argument
    add("--data", type=path, required=True, help="the folder holding NAME_A.txt")
    add("--steps", type=positive, default=500, help="default: %(default)s")
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    graphs = read_graphs(args.data)
    sizes = torch.tensor([len(graph.node_types) for graph in graphs])
    n = int(sizes.max())
    if len(graphs) < 5 or len(graphs) * n ** max(2, args.order) > MOST_CELLS:
        raise InputError(
            f"{args.data} has {len(graphs)} graphs of up to {n} nodes: this script "
            f"needs at least 5, and at most {MOST_CELLS:,} cells in all"
        )
    adjacency, mask = torch.zeros(len(graphs), n, n), torch.arange(n) < sizes[:, None]
    for matrix, graph in zip(adjacency, graphs, strict=True):
        matrix[graph.edges.unbind(1)] = 1
    target = (adjacency @ adjacency).sum(-1)
    target = (target - target[mask].mean()) / target[mask].std().clamp(min=1e-6)
    test, train = torch.randperm(len(graphs)).tensor_split([len(graphs) // 5])

    def error(model: Model, rows: Tensor) -> Tensor:
        predicted = model(adjacency[rows], mask[rows])
        return nn.functional.mse_loss(predicted, target[rows][mask[rows]])

    errors = {}
    for name, aggregation, reference_n in [
        ("mean", "mean", None),
        ("sum_by_size", "sum", float(sizes.float().mean())),
        ("sum_by_degree", "sum", float(adjacency.sum() / sizes.sum())),
    ]:
        torch.manual_seed(args.seed)  # the same weights and batches for each
        model = Model(args.order, aggregation, reference_n)
        descent = Descent(model, args.steps, RATE)
        for _ in trange(args.steps, desc=name, unit="step"):
            descent.step(error(model, train[torch.randperm(len(train))[:BATCH]]))
        with torch.no_grad():
            errors[name] = round(error(model, test).item(), 4)
    report(args, model, unexplained_variance=errors)


if __name__ == "__main__":
    run(main)
