"""Randomized linear classifiers on the tasks of their paper, beside baselines.

    python examples/rlc_experiments.py sorting
    python examples/rlc_experiments.py connectivity --sizes 10 --steps 200

Every model is trained four times, at two learning rates in each of two variants.
The checkpoint with the best validation accuracy is the only one tested. The last
line of output is JSON.
"""

import argparse
import copy
import json
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import harness
import torch
from rlc_baselines import GIN, DeepSets, SecondOrder
from rlc_data import TASKS, Examples
from torch import Tensor, nn
from tqdm import tqdm

SET_SIZES = [5, 37, 69, 101]
GRAPH_SIZES = [5, 10, 15, 20]
TRAINING_EXAMPLES = 1000
VALIDATION_EXAMPLES = 1000
BATCH = 250
RATES = (0.005, 0.02)
CHECKPOINTS = 5
FEW_DRAWS = 1001
MOST_VALIDATION_DRAWS = 10_001
DRAWS_FOR_A_STEADY_SCORE = 2000


@dataclass(frozen=True)
class Family:
    """A kind of model, and the variants of it that tuning chooses from."""

    name: str
    build: Callable[[Any], nn.Module]
    variants: tuple[Any, ...] = ("mean", "max")


def families(args: argparse.Namespace) -> list[Family]:
    graphs = args.task == "connectivity"
    source = ("rlc_graph", "RGraphC") if graphs else ("rlc_set", "RSetC")
    classifier = harness.generated(*source)
    rlc = Family(
        "rlc",
        lambda noise: classifier(
            1, hidden_channels=args.hidden_channels, noise_channels=noise
        ),
        variants=(1, 4),
    )
    if args.no_baselines:
        return [rlc]
    if graphs:
        return [rlc, Family("gin", GIN), Family("second_order", SecondOrder)]
    return [rlc, Family("deep_sets", DeepSets)]


def loss(model: Any, x: Tensor, y: Tensor, draws: int) -> Tensor:
    if hasattr(model, "loss"):
        value: Tensor = model.loss(x, y, samples=draws)
        return value
    return nn.functional.softplus(-y * model(x)).mean()


def accuracy(model: Any, examples: Examples, draws: int) -> float:
    """All the examples share the draws, so a score with few draws is repeated."""
    with torch.no_grad():
        if hasattr(model, "predict"):
            repeats = range(max(1, DRAWS_FOR_A_STEADY_SCORE // draws))
            scores = torch.stack(
                [model.predict(examples.x, samples=draws) for _ in repeats]
            )
        else:
            scores = torch.cat([model(part) for part in torch.split(examples.x, BATCH)])
    return share((scores > 0) == (examples.y > 0))


def share(is_right: Tensor) -> float:
    return round(is_right.float().mean().item(), 4)


def checkpoints(
    model: nn.Module, rate: float, data: Examples, args: argparse.Namespace, bar: Any
) -> Iterator[int]:
    """Train `model`, pausing at evenly spaced steps, the last one included."""
    descent = harness.Descent(model, args.steps, rate)
    for step in range(1, args.steps + 1):
        batch = torch.randperm(len(data.y))[:BATCH]
        descent.step(loss(model, data.x[batch], data.y[batch], args.training_draws))
        bar.update()
        if step * CHECKPOINTS % args.steps < CHECKPOINTS:
            yield step


def tune(
    family: Family,
    training: Examples,
    validation: Examples,
    args: argparse.Namespace,
    bar: Any,
) -> tuple[nn.Module, dict[str, Any]]:
    """The best checkpoint on `validation`, and the settings that gave it."""
    candidates = []
    for variant, rate in product(family.variants, RATES):
        torch.manual_seed(args.seed)
        model = family.build(variant).to(training.x.device)
        for step in checkpoints(model, rate, training, args, bar):
            score = accuracy(model, validation, min(args.draws, MOST_VALIDATION_DRAWS))
            settings = dict(variant=variant, rate=rate, step=step, validation=score)
            candidates.append((copy.deepcopy(model), settings))
    return max(candidates, key=lambda candidate: candidate[1]["validation"])


def experiment(n: int, args: argparse.Namespace, bar: Any) -> dict[str, Any]:
    """Every family's results at one size."""
    generator = torch.Generator().manual_seed(args.seed + 1000 * n)

    def draw(count: int, size: int) -> Examples:
        return TASKS[args.task](count, size, generator).to(harness.best_device())

    training, validation = draw(TRAINING_EXAMPLES, n), draw(VALIDATION_EXAMPLES, n)
    tests = {"accuracy": draw(args.test_examples, n)}
    if args.task == "sorting":
        tests["accuracy_at_2n_plus_1"] = draw(args.test_examples, 2 * n + 1)

    # As in the authors' logs, the constant is the test set's own majority class.
    results: dict[str, Any] = {
        "constant": {
            name: max(share(test.y > 0), share(test.y < 0))
            for name, test in tests.items()
        }
    }
    for family in families(args):
        bar.set_description(f"n = {n}, {family.name}")
        start = time.process_time()
        model, settings = tune(family, training, validation, args, bar)
        seconds = round(time.process_time() - start, 1)
        scores = {name: accuracy(model, t, args.draws) for name, t in tests.items()}
        if family.name == "rlc":
            few = accuracy(model, tests["accuracy"], FEW_DRAWS)
            scores[f"accuracy_with_{FEW_DRAWS}_draws"] = few
        results[family.name] = {
            **scores,
            **settings,
            "parameters": sum(weight.numel() for weight in model.parameters()),
            "tuning_cpu_seconds": seconds,
        }
    return results


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", type=str.lower, choices=TASKS)
    parser.add_argument(
        "--sizes",
        type=harness.positive,
        nargs="+",
        metavar="N",
        help=f"items or vertices (default: {SET_SIZES}, or {GRAPH_SIZES} for graphs)",
    )
    for option, default, meaning in [
        ("--steps", 400, "steps of each training run"),
        ("--training-draws", 1024, "draws in each training step"),
        ("--draws", 100_001, "draws that vote; validation takes at most 10,001"),
        ("--hidden-channels", 16, "width of the classifier"),
        ("--test-examples", 5000, "examples in each test set"),
    ]:
        parser.add_argument(
            option,
            type=harness.positive,
            default=default,
            metavar="COUNT",
            help=f"{meaning} (default: {default})",
        )
    parser.add_argument(
        "--seed", type=harness.seed, default=0, help="seed of every draw (default: 0)"
    )
    parser.add_argument(
        "--no-baselines", action="store_true", help="run the classifier alone"
    )
    args = parser.parse_args()
    usual = GRAPH_SIZES if args.task == "connectivity" else SET_SIZES
    args.sizes = sorted(set(args.sizes or usual))
    if args.task == "sorting" and any(n % 2 == 0 for n in args.sizes):
        parser.error("sorting needs odd sizes: at an even size every label is -1")
    return args


def main() -> None:
    args = arguments()
    torch.set_flush_denormal(True)  # saturated votes have tiny, slow gradients
    runs = sum(len(family.variants) for family in families(args)) * len(RATES)
    results = {}
    with tqdm(total=len(args.sizes) * runs * args.steps, disable=None) as bar:
        for n in args.sizes:
            results[n] = experiment(n, args, bar)
            scores = [f"{name} {r['accuracy']:.3f}" for name, r in results[n].items()]
            bar.write(f"n = {n}: {', '.join(scores)}")
    means = {
        name: {
            key: round(sum(r[name][key] for r in results.values()) / len(results), 4)
            for key in keys
            if key.startswith("accuracy")
        }
        for name, keys in results[args.sizes[0]].items()
    }
    seconds = round(time.process_time(), 1)
    line = {**vars(args), "mean": means, "by_size": results, "cpu_seconds": seconds}
    print(json.dumps(line), flush=True)


if __name__ == "__main__":
    harness.run(main)
