"""Models that repeat one block until the queried relation has been worked out."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from graph_batches import Batch
from torch import Tensor, nn

from permeq_codegen import load, load_formula

CHANNELS = 48
HEADS, HEAD_CHANNELS = 8, 8
WIDTH = HEADS * HEAD_CHANNELS
IDLE = 0.3  # the share of the states that sit out a round of training

# How the pair (i, j) learns from (i, k) and (k, j), and the number of operands.
FORMULAS = {
    "attention": ("y[i,j] = sum[k](softmax(a[i,k] @ b[k,j]) * u[i,k] * v[k,j])", 4),
    "max-plus": ("y[i,j] = max[k](a[i,k] + b[k,j])", 2),
    "product": ("y[i,j] = mean[k](a[i,k] * b[k,j])", 2),
}
MODELS = (*FORMULAS, "padded", "r-gcn")


class Start(NamedTuple):
    """What a model makes of a batch before the first round."""

    state: Tensor
    messages: Callable[[Tensor], Tensor]  # from the state
    query: Callable[[Tensor], Tensor]  # the part of the state that holds the answer


class Reasoner(nn.Module):
    """The block that all the models share: they differ in their messages."""

    def __init__(self, relations: int, query_channels: int = CHANNELS) -> None:
        super().__init__()
        self.relations = relations
        self.message_norm, self.mlp_norm = (nn.LayerNorm(CHANNELS) for _ in range(2))
        self.mlp = nn.Sequential(
            nn.Linear(CHANNELS, 2 * CHANNELS),
            nn.ReLU(inplace=True),
            nn.Linear(2 * CHANNELS, CHANNELS),
        )
        self.decoder = nn.Linear(query_channels, relations)

    def start(self, batch: Batch) -> Start:
        raise NotImplementedError

    def forward(self, batch: Batch, rounds: int) -> Tensor:
        """[rounds, graphs, relations]: the logits after each round."""
        logits: Tensor = self.decoder(torch.stack(list(self._queries(batch, rounds))))
        return logits

    def _queries(self, batch: Batch, rounds: int) -> Iterator[Tensor]:
        state, messages, query = self.start(batch)
        for _ in range(rounds):
            new = self.message_norm(state + messages(state))
            new = self.mlp_norm(new + self.mlp(new))
            # A model that cannot count on the round's number learns to settle on an
            # answer. Without this it drifts on paths longer than those in training.
            if self.training:
                is_idle = torch.rand_like(state[..., :1]) < IDLE
                new = state.lerp(new, (~is_idle).to(state.dtype))
            state = new
            yield query(state)


class PairReasoner(Reasoner):
    """A state for each pair of nodes, in packed storage, and a generated formula."""

    def __init__(self, relations: int, model: str, native: bool) -> None:
        super().__init__(relations)
        formula, operands = FORMULAS[model]
        ops = load_formula(formula, storage="packed", native=native)
        self.compose, self.make_packing = ops.y, ops.Packing
        layers = load(2, 2, ops=["ab->ab", "ab->ba"], storage="packed")
        self.encoder = layers.PermEq2to2(relations, CHANNELS)
        nn.init.normal_(self.encoder.weight)  # as an embedding: its input is one-hot
        nn.init.normal_(self.encoder.bias, std=0.5)
        self.project = nn.ModuleList(
            nn.Linear(CHANNELS, WIDTH) for _ in range(operands)
        )
        self.mix = nn.Linear(WIDTH, CHANNELS)

    def start(self, batch: Batch) -> Start:
        packing = self.make_packing(batch.batch.bincount())
        edges = nn.functional.one_hot(batch.edge_attr, self.relations)
        edges = edges.to(self.mix.weight.dtype)
        state = self.encoder(
            packing.sparse_to_packed(edges, 2, batch.edge_index), packing
        )
        rows = packing.find(_queried_nodes(batch))

        def messages(state: Tensor) -> Tensor:
            operands = [project(state) for project in self.project]
            y: Tensor = self.mix(self.compose(*operands, packing, heads=HEADS))
            return y

        return Start(state, messages, lambda state: state.index_select(0, rows))


class PaddedReasoner(PairReasoner):
    """The attention model as one would write it by hand, on the same parameters."""

    def __init__(self, relations: int) -> None:
        super().__init__(relations, "attention", native=False)

    def start(self, batch: Batch) -> Start:
        sizes = batch.batch.bincount()
        n, graphs = int(sizes.max()), torch.arange(len(sizes))
        place = torch.arange(len(batch.x)) - (sizes.cumsum(0) - sizes)[batch.batch]
        same, mirrored = self.encoder.weight
        everywhere, diagonal = self.encoder.bias
        edges = same.new_zeros(len(sizes), n, n, self.relations)
        graph, (i, j) = batch.batch[batch.edge_index[0]], place[batch.edge_index]
        edges[graph, i, j, batch.edge_attr] = 1
        state = edges @ same + edges.transpose(1, 2) @ mirrored + everywhere
        state = state + torch.eye(n)[..., None] * diagonal
        padding = torch.where(torch.arange(n) < sizes[:, None], 0, -torch.inf)
        source, target = place[_queried_nodes(batch)]

        def messages(state: Tensor) -> Tensor:
            a, b, u, v = (f(state).unflatten(-1, (HEADS, -1)) for f in self.project)
            scores = torch.einsum("gikhc,gkjhc->gkijh", a, b)
            weights = (scores + padding[..., None, None, None]).softmax(1)[..., None]
            y = torch.zeros_like(u)
            # One k at a time: faster than an einsum or one broadcast product.
            for w, u_k, v_k in zip(
                weights.unbind(1), u.unbind(2), v.unbind(1), strict=True
            ):
                y = y.addcmul(w, u_k[:, :, None] * v_k[:, None])
            mixed: Tensor = self.mix(y.flatten(-2))
            return mixed

        return Start(state, messages, lambda state: state[graphs, source, target])


class RGCN(Reasoner):
    """A state for each node, and a weight for each relation and for its inverse.

    The messages are those of Schlichtkrull et al., "Modeling Relational Data with
    Graph Convolutional Networks" (2018).
    """

    def __init__(self, relations: int) -> None:
        super().__init__(relations, query_channels=2 * CHANNELS)
        self.encoder = nn.Linear(2, CHANNELS)
        self.by_relation = nn.Linear(CHANNELS, 2 * relations * CHANNELS, bias=False)
        self.root = nn.Linear(CHANNELS, CHANNELS)

    def start(self, batch: Batch) -> Start:
        kinds = 2 * self.relations
        source, target = torch.cat([batch.edge_index, batch.edge_index.flip(0)], 1)
        kind = torch.cat([batch.edge_attr, batch.edge_attr + self.relations])
        inbox = target * kinds + kind
        counts = inbox.bincount()[inbox, None]
        ends = _queried_nodes(batch).T

        def messages(state: Tensor) -> Tensor:
            offers = self.by_relation(state).view(-1, CHANNELS)
            sent = offers.index_select(0, source * kinds + kind) / counts
            y: Tensor = self.root(state).index_add(0, target, sent)
            return y

        state = self.encoder(batch.x.to(self.root.weight.dtype))
        return Start(state, messages, lambda state: state[ends].flatten(1))


def make_model(name: str, relations: int, native: bool) -> Reasoner:
    if name in FORMULAS:
        return PairReasoner(relations, name, native)
    return PaddedReasoner(relations) if name == "padded" else RGCN(relations)


def _queried_nodes(batch: Batch) -> Tensor:
    """[2, graphs]: the source and the target."""
    return batch.x.T.nonzero()[:, 1].view(2, -1)
