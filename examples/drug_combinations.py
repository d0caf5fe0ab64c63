"""Predict the growth of E. coli under a set of antibiotics (Tekin et al., 2018).

Trains on every combination of up to four drugs and 80% of those of five, and tests on
the other 20%. Each drug of a set is given by its name, its dose, and the growth in
nearby training rows: the same drugs at other doses. Also runs under torchrun.
"""

import os
from dataclasses import dataclass

import torch
import torch.distributed as dist
from drug_data import DRUGS, LEVELS, MOST_DRUGS, TOKENS, Combination, read_combinations
from harness import (
    Descent,
    InputError,
    best_device,
    decay,
    make_parser,
    path,
    positive,
    report,
    run,
    save_curve,
)
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from tqdm import trange

from permeq_codegen import load_network

WIDTH = 48
LAYERS = 2
EMBEDDING = 16
BATCH = 128
RATE = 8e-3
WEIGHT_DECAY = 0.1
HUBER = 10.0  # errors beyond this many points count linearly: some wells are outliers
SMALL_SHARE = 0.25  # of the rows with under five drugs, drawn anew for each epoch
DISTANCES = (1, 2, 3)  # a nearby row differs in this many doses
CENTRE, SPREAD = 40.0, 30.0  # growth in per cent, to and from a scale near 1


@dataclass(frozen=True)
class Sets:
    """Combinations of one size n, so that batches need no padding."""

    tokens: Tensor  # [rows, n]
    nearby: Tensor  # [rows, n, features]
    growth: Tensor  # [rows]


def as_tensors(rows: list[Combination]) -> tuple[Tensor, Tensor]:
    tokens = torch.tensor([sorted(row.tokens) for row in rows])
    return tokens, torch.tensor([row.growth for row in rows])


def nearby_growth(tokens: Tensor, known: list[Combination]) -> Tensor:
    """For each drug of each set: what happened in `known` when its dose was changed.

    The rows with the same drugs are grouped by this drug's other dose and by how many
    doses differ in all. A group gives its mean growth and its size. No group has
    distance 0, so a row never sees its own growth.
    """
    known_tokens, known_growth = as_tensors(known)
    drugs, known_drugs = tokens // LEVELS, known_tokens // LEVELS
    features = torch.zeros(*tokens.shape, 2 * len(DISTANCES) * LEVELS)
    for these in torch.unique(drugs, dim=0):
        rows, peers = (drugs == these).all(1), (known_drugs == these).all(1)
        differs = tokens[rows, None] != known_tokens[peers]  # [row, peer, drug]
        distance = differs.sum(-1, keepdim=True) == torch.tensor(DISTANCES)
        level = known_tokens[peers, :, None] % LEVELS == torch.arange(LEVELS)
        in_group = differs[..., None, None] & distance[:, :, None, :, None]
        in_group = (in_group & level[:, :, None, :]).flatten(-2).float()
        sizes = in_group.sum(1)  # [row, drug, group]
        growth = (known_growth[peers] - CENTRE) / SPREAD
        means = torch.einsum("rpdg,p->rdg", in_group, growth) / sizes.clamp(min=1)
        features[rows] = torch.cat([means, sizes / (1 + sizes)], dim=-1)
    return features


def make_sets(
    rows: list[Combination], train: list[Combination] | None, device: torch.device
) -> Sets:
    """With `train=None` the sets hold the drugs and doses alone."""
    tokens, growth = as_tensors(rows)
    nearby = torch.zeros(*tokens.shape, 0)
    if train is not None:
        same_size = [row for row in train if len(row.tokens) == tokens.shape[1]]
        nearby = nearby_growth(tokens, same_size)
    return Sets(tokens.to(device), nearby.to(device), growth.to(device))


def split(
    rows: list[Combination], validate: bool
) -> tuple[list[Combination], list[Combination]]:
    """The training rows and the held-out ones. Validating drops the test rows."""
    small = [row for row in rows if len(row.tokens) < MOST_DRUGS]
    full = [row for row in rows if len(row.tokens) == MOST_DRUGS]
    full = [full[index] for index in torch.randperm(len(full))]
    test, train = full[: round(len(full) / 5)], full[round(len(full) / 5) :]
    if validate:
        return small + train[len(full) // 10 :], train[: len(full) // 10]
    return small + train, test


class GrowthModel(nn.Module):
    def __init__(
        self,
        order: int,
        features: int,
        width: int = WIDTH,
        native: bool = False,
        layers: int = LAYERS,
    ) -> None:
        super().__init__()
        self.drug = nn.Embedding(len(DRUGS), EMBEDDING)
        self.dose = nn.Embedding(len(TOKENS), EMBEDDING)
        for embedding in (self.drug, self.dose):
            nn.init.normal_(embedding.weight, std=0.3)
        self.network = load_network(order, native=native).SetNetwork(
            EMBEDDING + features,
            width,
            1,
            layers,
            aggregation="sum",
            reference_n=MOST_DRUGS,
        )

    def forward(self, tokens: Tensor, nearby: Tensor) -> Tensor:
        items = self.drug(tokens // LEVELS) + self.dose(tokens)
        output: Tensor = self.network(torch.cat([items, nearby], dim=-1))
        return CENTRE + SPREAD * output.squeeze(-1)


def draw_batches(train: list[Sets]) -> list[tuple[Sets, Tensor]]:
    """One epoch, as sets of one size and the rows to take from them."""
    batches = []
    for sets in train:
        count, n = sets.tokens.shape
        rows = torch.randperm(count)
        if n < MOST_DRUGS:
            rows = rows[: max(BATCH, round(SMALL_SHARE * count))]
        batches += [(sets, part) for part in torch.split(rows, BATCH)]
    return [batches[index] for index in torch.randperm(len(batches))]


@torch.no_grad()
def evaluate(model: nn.Module, sets: Sets) -> dict[str, float]:
    parts = zip(*(torch.split(t, 256) for t in (sets.tokens, sets.nearby)), strict=True)
    errors = torch.cat([model(*part) for part in parts]) - sets.growth
    return {
        "mae": round(errors.abs().mean().item(), 3),
        "rmse": round(errors.square().mean().sqrt().item(), 3),
    }


def main() -> None:
    parser = make_parser(__doc__, order=2)
    add = parser.add_argument
    add("--data", type=path, required=True, help="the folder holding combinations.csv")
    add("--epochs", type=positive, default=20, help="default: %(default)s")
    add("--width", type=positive, default=WIDTH, help="channels (default: %(default)s)")
    add("--layers", type=positive, default=LAYERS, help="default: %(default)s")
    add("--weight-decay", type=decay, default=WEIGHT_DECAY, help="default: %(default)s")
    add("--native", action="store_true", help="run the layers as C++ kernels")
    add("--tokens-only", action="store_true", help="leave out the nearby rows' growth")
    add(
        "--validate",
        action="store_true",
        help="to choose settings: score on a part of the training rows, not the test",
    )
    args = parser.parse_args()
    # Every process has the same seed, hence the same split and the same batches.
    torch.manual_seed(args.seed)
    train_rows, held_out_rows = split(read_combinations(args.data), args.validate)
    if not held_out_rows:
        raise InputError(f"{args.data} has too few rows of five drugs to hold some out")

    device, rank, processes = best_device(), 0, 1
    if dist.is_torchelastic_launched():
        if device.type == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        rank, processes = dist.get_rank(), dist.get_world_size()

    known = None if args.tokens_only else train_rows
    train = [
        make_sets([row for row in train_rows if len(row.tokens) == n], known, device)
        for n in sorted({len(row.tokens) for row in train_rows})
    ]
    held_out = make_sets(held_out_rows, known, device)
    features = held_out.nearby.shape[-1]
    model = GrowthModel(args.order, features, args.width, args.native, args.layers)
    model.to(device)
    replica = DistributedDataParallel(model) if processes > 1 else model
    steps = args.epochs * len(draw_batches(train))
    descent = Descent(model, steps, RATE, args.weight_decay)

    scored_on = "validation" if args.validate else "test"
    curve = {}
    for epoch in trange(1, args.epochs + 1, unit="epoch", disable=rank > 0):
        for sets, batch in draw_batches(train):
            rows = batch[rank::processes]
            predicted = replica(sets.tokens[rows], sets.nearby[rows])
            loss = nn.functional.smooth_l1_loss(
                predicted, sets.growth[rows], reduction="sum", beta=HUBER
            )
            # The processes' gradients are averaged, so this is the whole batch's.
            descent.step(loss * processes / (BATCH * SPREAD))
        if args.curve and rank == 0:
            curve[epoch] = evaluate(model, held_out)["mae"]

    if dist.is_initialized():
        dist.destroy_process_group()
    if rank == 0:
        scores = evaluate(model, held_out)
        report(args, model, **scores, split=scored_on, processes=processes)
        save_curve(args.curve, "epoch", "mean absolute error", {scored_on: curve})


if __name__ == "__main__":
    run(main)
