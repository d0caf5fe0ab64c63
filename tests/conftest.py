from pathlib import Path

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


@pytest.fixture
def cli():
    def run(*args):
        return CliRunner().invoke(main, [str(a) for a in args], catch_exceptions=False)

    return run
