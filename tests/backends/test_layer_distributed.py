"""Two gloo processes on loopback give one process's gradients."""

import copy
import os
import sys
from itertools import product

import torch
import torch.distributed as dist
from layers import assert_same, make, module, ragged_mask, sample
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def initialise_late(kind, mesh):
    """The gain is 1, though the ops that carry it are the second process's."""
    with torch.device("meta"):
        layer = kind(64, 64)
    fully_shard(layer, mesh=mesh)
    layer.to_empty(device="cpu")
    for parameter in layer.parameters():
        torch.nn.init.constant_(parameter, torch.nan)
    layer.reset_parameters()
    assert 0.7 < layer(torch.randn(4, 10, 10, 64)).square().mean() < 1.4


def compare(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    mesh, half = init_device_mesh("cpu", (2,)), slice(2 * rank, 2 * rank + 2)
    for options, masked in product([{}, {"tuned": True}, {"basis": "orbit"}], [0, 1]):
        torch.manual_seed(0)
        layer = make(2, 2, **options)
        x, mask = sample(layer, 3, (4,)), ragged_mask(3) if masked else None
        replicated = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(layer))
        sharded = fully_shard(copy.deepcopy(layer), mesh=mesh)
        for _ in range(2):  # DDP reports an unused parameter on the second step
            layer(x, mask).square().mean().backward()
            for model in replicated, sharded:
                model(
                    x[half], mask[half] if masked else None
                ).square().mean().backward()
        expected = [parameter.grad for parameter in layer.parameters()]
        assert_same([p.grad for p in replicated.parameters()], expected)
        assert_same([p.grad.full_tensor() for p in sharded.parameters()], expected)
    for options in {}, {"factorized": True}, {"basis": "orbit"}:
        initialise_late(module(2, 2, **options).PermEq2to2, mesh)
    dist.destroy_process_group()


def test_ddp_and_fully_shard(tmp_path):
    torch.multiprocessing.spawn(compare, (tmp_path / "store",), nprocs=2)
