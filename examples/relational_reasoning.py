"""Learn to compose relations on short paths, and answer on longer ones.

    python examples/relational_reasoning.py --data rcc8.tsv --cpu-minutes 2

Each row of the table is a small directed graph, with these columns:

    edges    source,target,relation for each edge, separated by spaces
    query    source,target
    target   the relation that follows for the queried pair
    k, b     optional: the length and the number of the paths, to group the scores by
    split    optional: train, valid or test

The relations are whatever the file names, so any calculus serves. The task is from
Khalid and Schockaert, "Systematic Relational Reasoning With Epistemic Graph Neural
Networks" (2025). The last line of the output is JSON, with the test `accuracy`.
"""

import argparse
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from graph_batches import Array, Batch, GraphArrays
from graph_tables import Table
from graph_training import WARM_UP, make_optimizers, positive_number
from harness import (
    MOST_CELLS,
    InputError,
    image_path,
    make_parser,
    path,
    positive,
    report,
    run,
    save_curve,
)
from relation_data import read_relations
from relation_models import MODELS, Reasoner, make_model
from torch import Tensor, nn

CPU = torch.device("cpu")
TRAINING_ROUNDS = range(6, 13)  # each step draws one
SCORED_PAIRS = 2000  # in a batch: small enough to stay in the cache
# Each model's best on the validation rows, as is the batch size of 32.
RATES = dict.fromkeys(MODELS, 0.012) | {"r-gcn": 0.005}
DIVERGED = "the training diverged: lower --rate"


def parse_options() -> argparse.Namespace:
    parser = make_parser(__doc__, order=2, curve=False, orders=(2,))
    add = parser.add_argument
    add("--data", type=path, required=True, help="the table")
    add(
        "--model",
        type=str.lower,
        choices=MODELS,
        default="attention",
        help="a generated formula; the attention model by hand on padded tensors; "
        "or message passing between nodes (default: %(default)s)",
    )
    length = parser.add_mutually_exclusive_group().add_argument
    length(
        "--cpu-minutes",
        type=positive_number,
        default=2.0,
        help="train for this CPU time, summed over the threads; reading and scoring "
        "come on top (default: %(default)s)",
    )
    length("--steps", type=positive, help="train for this many steps, repeatably")
    default = "default: %(default)s"
    add("--batch-size", type=positive, default=32, help=default)
    rates = ", ".join(f"{rate} for {model}" for model, rate in RATES.items())
    add("--rate", type=positive_number, help=f"default: {rates}")
    add("--optimizer", choices=("adamw", "muon"), default="muon", help=default)
    add(
        "--most-rounds",
        type=positive,
        default=16,
        help="the validation rows choose the test's rounds, up to this many "
        "(default: %(default)s)",
    )
    add(
        "--native",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="run the formula as a C++ kernel (default: yes)",
    )
    scoring = parser.add_mutually_exclusive_group().add_argument
    scoring("--plot", type=image_path, help="save accuracy against path length here")
    scoring(
        "--validate",
        action="store_true",
        help="to choose settings: score the validation rows, and not the test",
    )
    parser.set_defaults(weight_decay=0.1)
    args = parser.parse_args()
    args.order = 1 if args.model == "r-gcn" else 2
    args.rate = args.rate or RATES[args.model]
    return args


def check_sizes(args: argparse.Namespace, table: Table) -> None:
    sizes = np.sort(table.graphs.node_counts[table.train])[-args.batch_size :]
    if (sizes**args.order).sum() * max(TRAINING_ROUNDS) > MOST_CELLS:
        raise InputError(
            f"{args.data} has training graphs of up to {sizes.max()} nodes, so a step "
            f"may pass the limit of {MOST_CELLS:,} cells: lower --batch-size"
        )


def shuffled_batches(args: argparse.Namespace, table: Table) -> Iterator[Batch]:
    random = np.random.default_rng(args.seed)
    while True:
        rows = random.permutation(table.train)
        yield from table.graphs.batches(rows, args.batch_size, CPU)


def train(args: argparse.Namespace, model: Reasoner, table: Table) -> int:
    """Returns the number of steps."""
    optimizers, parameters = make_optimizers(model, args), list(model.parameters())
    random = np.random.default_rng([args.seed, 1])
    batches = shuffled_batches(args, table)
    start, steps, progress, losses, tenths = time.process_time(), 0, 0.0, [], 0
    while progress < 1:
        batch = next(batches)
        logits = model(batch, int(random.choice(TRAINING_ROUNDS)))[-1]
        loss = nn.functional.cross_entropy(logits, batch.y[:, 0].long())
        if not loss.isfinite():
            raise InputError(DIVERGED)
        model.zero_grad()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(parameters, 1.0, foreach=True)
        share = min(0.01 + progress / WARM_UP, (1 - progress) / (1 - WARM_UP), 1)
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                group["lr"] = share * args.rate
            optimizer.step()

        steps += 1
        losses.append(loss.item())
        minutes = (time.process_time() - start) / 60
        progress = steps / args.steps if args.steps else minutes / args.cpu_minutes
        if int(10 * progress) > tenths:
            print(f"step {steps:6}: loss {np.mean(losses):.4f}", file=sys.stderr)
            losses, tenths = [], int(10 * progress)
    return steps


@torch.inference_mode()
def predict(model: Reasoner, graphs: GraphArrays, rows: Array, rounds: int) -> Tensor:
    """[rounds, rows, relations]. Batches go by size, which spares padding."""
    model.eval()
    order = graphs.node_counts[rows].argsort()
    pairs = (graphs.node_counts[rows[order]] ** 2).cumsum()
    cuts = np.flatnonzero(np.diff(pairs // SCORED_PAIRS)) + 1
    batches = (graphs.batch(chosen, CPU) for chosen in np.split(rows[order], cuts))
    logits = torch.cat([model(batch, rounds) for batch in batches], 1)
    return logits[:, torch.from_numpy(order.argsort())]


def validate(model: Reasoner, table: Table, most_rounds: int) -> dict[str, Any]:
    """The number of rounds with the lowest validation loss, and its scores."""
    logits = predict(model, table.graphs, table.valid, most_rounds)
    answers = torch.from_numpy(table.graphs.targets[table.valid, 0]).long()
    losses = torch.stack([nn.functional.cross_entropy(x, answers) for x in logits])
    if not losses.isfinite().all():
        raise InputError(DIVERGED)
    by_round = " ".join(f"{loss:.4f}" for loss in losses)
    print(f"validation loss after each round: {by_round}", file=sys.stderr)
    best = int(losses.argmin())
    return {
        "valid_accuracy": (logits[best].argmax(-1) == answers).double().mean().item(),
        "valid_loss": losses[best].item(),
        "rounds": best + 1,
    }


def score_test(model: Reasoner, table: Table, rounds: int) -> dict[str, Any]:
    answers, lengths, paths = table.graphs.targets[table.test].astype(int).T
    logits = predict(model, table.graphs, table.test, rounds)[-1]
    is_right = logits.argmax(-1).numpy() == answers
    if not lengths.any():  # the table has no k
        return {"accuracy": is_right.mean()}
    by_length = {int(k): is_right[lengths == k].mean() for k in np.unique(lengths)}
    by_group = {
        f"{k},{b}": is_right[(lengths == k) & (paths == b)].mean()
        for k, b in np.unique([lengths, paths], axis=1).T
    }
    return {
        "accuracy": is_right.mean(),
        "worst_group_accuracy": min(by_group.values()),
        "by_length": by_length,
        "by_group": by_group,
    }


def main() -> None:
    args = parse_options()
    torch.manual_seed(args.seed)
    table, relations = read_relations(args.data, args.seed)
    check_sizes(args, table)
    _, lengths, _ = table.graphs.targets[table.test].T
    if args.plot and not lengths.all():
        raise InputError(f"--plot needs each test row's k, which {args.data} lacks")
    model = make_model(args.model, len(relations), args.native)
    steps = train(args, model, table)

    trained = time.process_time()
    scores = validate(model, table, args.most_rounds)
    if not args.validate:
        scores = score_test(model, table, scores["rounds"]) | scores
    if args.plot:
        curves = {args.model: scores["by_length"]}
        save_curve(args.plot, "path length k", "test accuracy", curves)
    report(
        args,
        model,
        **scores,
        rows=[len(table.train), len(table.valid), len(table.test)],
        skipped_rows=len(table.skipped_lines),
        relations=relations,
        model=args.model,
        rate=args.rate,
        batch_size=args.batch_size,
        steps=steps,
        scoring_seconds=round(time.process_time() - trained, 1),
    )


if __name__ == "__main__":
    run(main)
