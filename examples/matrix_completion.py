"""Predict the missing entries of a users x items matrix, with sparse layers.

    python examples/matrix_completion.py --train train.csv --test test.csv

The files have the columns user, item and rating, with any ids and on any scale.
Without --test, a tenth of the training cells is held out: choose settings that way.

After Hartford et al., "Deep Models of Interactions Across Sets" (2018): each step
hides some of the known ratings, and predicts them from the rest. No parameter
belongs to a particular user or item. The baseline is an offset for each of them.
"""

import argparse
import sys
from collections import defaultdict
from statistics import fmean
from typing import NamedTuple

import harness
import torch
from ratings_data import Rating, read_ratings
from torch import Tensor, nn
from tqdm import trange

Mixer = harness.generated("ratings_sparse", "PermEqLayer")
MixerPacking = harness.generated("ratings_sparse", "Packing")
Decoder = harness.generated("ratings_decoder_sparse", "PermEqLayer")
DecoderPacking = harness.generated("ratings_decoder_sparse", "Packing")

SIDES = ("users", "items")
HIDDEN_SHARE = 0.15
LEVELS = 5  # a rating is also spread over this many evenly spaced levels
CELL_WIDTH, SIDE_WIDTH, COUNT_WIDTH = 16, 32, 3


class Matrix(NamedTuple):
    shape: tuple[int, int]
    cells: Tensor  # [2, count]
    values: Tensor  # [count]

    def at(self, chosen: Tensor) -> "Matrix":
        return Matrix(self.shape, self.cells[:, chosen], self.values[chosen])

    def counts(self, side: int) -> Tensor:
        return torch.bincount(self.cells[side], minlength=self.shape[side]).float()


def as_matrices(train: list[Rating], test: list[Rating]) -> tuple[Matrix, Matrix]:
    """A cell rated twice gets the mean. All new users are one, as are new items."""
    given = defaultdict(list)
    for user, item, value in train:
        given[user, item].append(value)
    train = [Rating(*cell, fmean(values)) for cell, values in sorted(given.items())]
    users, items = (
        {name: i for i, name in enumerate(sorted(set(names)), 1)}
        for names in zip(*given, strict=True)
    )

    def matrix(ratings: list[Rating]) -> Matrix:
        cells = [(users.get(r.user, 0), items.get(r.item, 0)) for r in ratings]
        values = torch.tensor([r.value for r in ratings], dtype=torch.float64)
        shape = len(users) + 1, len(items) + 1
        return Matrix(shape, torch.tensor(cells).view(-1, 2).T, values)

    return matrix(train), matrix(test)


def split(matrix: Matrix, share: float) -> tuple[Matrix, Matrix]:
    """The rest, and a random share of the cells."""
    count = len(matrix.values)
    chosen = torch.randperm(count) < max(1, round(share * count))
    return matrix.at(~chosen), matrix.at(chosen)


def spectral_features(known: Matrix, rank: int) -> list[Tensor]:
    """Places users and items by who rated what. The ratings' values play no part."""
    scales = [(known.counts(side) + 5).rsqrt() for side in (0, 1)]
    weights = scales[0][known.cells[0]] * scales[1][known.cells[1]]
    rated = torch.sparse_coo_tensor(
        known.cells, weights, known.shape, check_invariants=True
    )
    left, _, right = torch.svd_lowrank(rated, min(rank + 10, *known.shape), niter=8)
    features = []
    for vectors, scale in zip((left, right), scales, strict=True):
        places = vectors[:, 1 : rank + 1] * scale[:, None]  # the first is the counts
        features.append(places * (places.numel() / 4) ** 0.5 / places.norm())
    return features


class Completer(nn.Module):
    def __init__(self, spectral_width: int, layers: int = 3) -> None:
        super().__init__()

        def widths(cell: int, side: int) -> dict[str, int]:
            return {"ratings": cell, "users": side, "items": side}

        first = widths(1 + LEVELS, spectral_width + COUNT_WIDTH)
        later = widths(CELL_WIDTH, SIDE_WIDTH + COUNT_WIDTH)
        self.mixers = nn.ModuleList(
            Mixer(
                later if depth else first,
                widths(CELL_WIDTH if depth + 1 < layers else 1, SIDE_WIDTH),
            )
            for depth in range(layers)
        )
        # A mean of few ratings is shrunk by count / (count + prior), for each channel.
        priors = torch.linspace(-1, 3, SIDE_WIDTH)
        self.log_prior = nn.Parameter(priors.repeat(layers, len(SIDES), 1))
        self.activation = nn.Sequential(nn.SiLU(), nn.Dropout(0.1))
        self.decoder = Decoder(SIDE_WIDTH + COUNT_WIDTH, 2 * SIDE_WIDTH)
        self.head = nn.Sequential(
            nn.SiLU(),
            nn.Linear(SIDE_WIDTH, SIDE_WIDTH),
            nn.SiLU(),
            nn.Linear(SIDE_WIDTH, 1),
        )

    def forward(self, known: Matrix, places: list[Tensor], wanted: Tensor) -> Tensor:
        """The ratings at the cells `wanted`, which must differ from each other."""
        sizes = {"user": [known.shape[0]], "item": [known.shape[1]]}
        packing = MixerPacking(sizes, {"ratings": known.cells})
        counts = [known.counts(side)[:, None] for side in (0, 1)]
        sizing = [
            torch.cat([n.log1p() - 2.5, 2 / (n + 1).sqrt(), (n - 5) / (n + 5)], 1)
            for n in counts
        ]
        value = known.values[:, None]
        levels = 2 * (1 - (value - torch.linspace(-2, 2, LEVELS)).abs()).relu()
        x = {"ratings": torch.cat([value, levels], 1)}
        for side, name in enumerate(SIDES):
            x[name] = torch.cat([places[side], sizing[side]], 1)

        states = [torch.zeros(()), torch.zeros(())]
        for mixer, log_prior in zip(self.mixers, self.log_prior, strict=True):
            y = mixer(x, packing)
            x = {"ratings": y["ratings"].relu()}
            for side, name in enumerate(SIDES):
                trust = counts[side] / (counts[side] + log_prior[side].exp())
                states[side] = states[side] + trust * self.activation(y[name])
                x[name] = torch.cat([states[side], sizing[side]], 1)

        del x["ratings"]
        a, b = self.decoder(x, DecoderPacking(sizes, None, wanted)).chunk(2, 1)
        ratings: Tensor = self.head(a + a * b)  # the product pairs a user with an item
        return ratings[:, 0]


def offsets(known: Matrix, wanted: Tensor, ridge: float) -> Tensor:
    """The baseline: ridge regression on user and item, by alternating least squares."""
    found = [torch.zeros(size) for size in known.shape]
    for side in (0, 1) * 20:
        rest = known.values - found[1 - side][known.cells[1 - side]]
        total = torch.zeros(known.shape[side]).index_add(0, known.cells[side], rest)
        found[side] = total / (known.counts(side) + ridge)
    return found[0][wanted[0]] + found[1][wanted[1]]


def best_ridge(train: Matrix) -> float:
    known, held = split(train, 0.1)
    return min(
        (1, 2, 3, 5, 10, 20),
        key=lambda r: float((offsets(known, held.cells, r) - held.values).norm()),
    )


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--train", type=harness.path, required=True, help="the known ratings")
    add("--test", type=harness.path, help="the ratings to predict")
    add(
        "--steps",
        type=harness.positive,
        help="training steps (default: one for each 150 ratings, from 150 to 800)",
    )
    add(
        "--rank",
        type=harness.positive,
        default=16,
        help="spectral features of a user or an item (default: %(default)s)",
    )
    add("--seed", type=harness.seed, default=0, help="seed of every draw (default: 0)")
    parser.set_defaults(order=2)
    return parser.parse_args()


def main() -> None:
    args = parse()
    torch.manual_seed(args.seed)
    train, test = as_matrices(
        read_ratings(args.train), read_ratings(args.test) if args.test else []
    )
    if len(train.values) < 3:
        raise harness.InputError(f"{args.train} needs at least 3 rated cells")
    if not args.test:
        train, test = split(train, 0.1)
    new = int((test.cells == 0).any(0).sum())
    if 2 * new > len(test.values):
        print(
            f"warning: {new} of {len(test.values)} test cells have a user or an item "
            "that the training file lacks. Do both files spell their ids alike?",
            file=sys.stderr,
        )
    mean, spread = train.values.mean(), float(train.values.std()) or 1.0
    lowest, highest = train.values.aminmax()
    train = train._replace(values=((train.values - mean) / spread).float())

    def rmse(predicted: Tensor) -> float:
        ratings = (predicted.double() * spread + mean).clamp(lowest, highest)
        return float(f"{(ratings - test.values).square().mean().sqrt():.5g}")

    baseline = rmse(offsets(train, test.cells, best_ridge(train)))
    places = spectral_features(train, args.rank)
    model = Completer(places[0].shape[1])
    steps = args.steps or min(max(len(train.values) // 150, 150), 800)
    descent = harness.Descent(model, steps, rate=0.02, weight_decay=0.3)
    for _ in trange(steps, desc="training", leave=False, disable=None):
        known, hidden = split(train, HIDDEN_SHARE)
        predicted = model(known, places, hidden.cells)
        descent.step(nn.functional.mse_loss(predicted, hidden.values))

    wanted, rows = torch.unique(test.cells, dim=1, return_inverse=True)
    with torch.no_grad():
        predicted = model.eval()(train, places, wanted)[rows]
    harness.report(
        args,
        model,
        rmse=rmse(predicted),
        offsets_rmse=baseline,
        train_cells=len(train.values),
        test_cells=len(test.values),
        test_cells_with_a_new_id=new,
        steps=steps,
    )


if __name__ == "__main__":
    harness.run(main)
