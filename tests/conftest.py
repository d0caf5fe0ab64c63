import gc
import os
from pathlib import Path
from unittest import mock

import pytest
import torch
from click.testing import CliRunner
from hypothesis import Phase, settings

from permeq_codegen.cli import main

# Shrinking a failure would generate hundreds of layers.
PHASES = [Phase.explicit, Phase.generate]
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, phases=PHASES
)
settings.load_profile("seeded")
os.environ["JAX_NUM_CPU_DEVICES"] = "2"  # for the tests of sharding
torch.set_num_threads(1)  # the tests run in parallel processes
gc.set_threshold(50_000, 20, 100)  # a full collection walks millions of objects


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        type=str.lower,
        help="run only the tests that take a device, on this one: cpu, cuda, cuda:1",
    )


def pytest_configure(config):
    name = config.getoption("device") or "cpu"
    gpus = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    if name not in (devices := ["cpu", *["cuda"] * bool(gpus), *gpus]):
        raise pytest.UsageError(
            f"--device {name}: PyTorch {torch.__version__} finds only {devices}"
        )


def pytest_collection_modifyitems(config, items):
    if config.getoption("device"):
        others = [item for item in items if "device" not in item.fixturenames]
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if "device" in item.fixturenames]


@pytest.fixture
def device(request):
    return torch.device(request.config.getoption("device") or "cpu")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the public data is not in ../shared")
    return folder


@pytest.fixture(scope="module")
def unformatted():
    """For tests of values: formatting is most of the time that a long file takes."""
    with (
        mock.patch("permeq_codegen.backends.python.layer.format_python", _as_it_is),
        mock.patch("permeq_codegen.backends.formula.file.format_python", _as_it_is),
    ):
        yield


def _as_it_is(source, width):
    return source


@pytest.fixture
def cli():
    def run(*args):
        return CliRunner().invoke(main, [str(a) for a in args], catch_exceptions=False)

    return run
