"""What users saved from the released files opens in files generated today."""

import io
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from layers import assert_same

from permeq_codegen.api import import_source

STORED = zipfile.Path(Path(__file__).parent / "released" / "version_1.zip")
NAMES = [path.stem for path in STORED.iterdir() if path.suffix == ".pt"]


def opened(name):
    return torch.load(io.BytesIO((STORED / name).read_bytes()), weights_only=False)


@pytest.mark.parametrize("name", NAMES)
def test_checkpoints_and_pickles_give_their_stored_outputs(name, cli, monkeypatch):
    run = opened(f"{name}.pt")
    file = import_source(cli(*run["command"].split()).stdout)
    monkeypatch.setitem(sys.modules, name, file)
    built = eval(run["call"], vars(file)).double().eval()
    built.load_state_dict(run["state"])
    for model in built, opened(f"{name}.pickle"):
        torch.manual_seed(0)
        y = model(run["x"], run["mask"])
        assert_same(y, run["y"])
        y.sum().backward()
        assert all(parameter.grad is not None for parameter in model.parameters())
        assert repr(model) == repr(built)
