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
    with mock.patch("permeq_codegen.backends.python.layer.format_python", _as_it_is):
        yield


def _as_it_is(source, width):
    return source


@pytest.fixture
def cli():
    def run(*args):
        return CliRunner().invoke(main, [str(a) for a in args], catch_exceptions=False)

    return run
