"""XLA's BatchNorm on the CPU, with threads for ranks. tests/cluster runs it on XLA itself."""

import copy
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import nn

from giemsa.lightning_modules.images.batch_norm import BatchNormOverXlaRanks

RANKS = 3


@pytest.fixture
def this_thread(monkeypatch):
    """Set its `rank`, and torch-xla's collectives work between threads."""
    this_thread, barrier, parts = threading.local(), threading.Barrier(RANKS, timeout=20), [None] * RANKS

    def exchange(tensor):
        parts[this_thread.rank] = tensor
        barrier.wait()
        everyones = list(parts)
        barrier.wait()
        return everyones

    collectives = SimpleNamespace(
        REDUCE_SUM="sum",
        all_gather=lambda tensor: torch.cat(exchange(tensor)),
        all_reduce=lambda kind, tensors: [sum(exchange(tensor)) for tensor in tensors],
    )
    monkeypatch.setitem(sys.modules, "torch_xla.core", SimpleNamespace(xla_model=collectives))
    return this_thread


def test_three_ranks_equal_one_process_on_the_whole_batch(this_thread):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), BatchNormAct2d(4, act_layer=nn.SiLU), nn.BatchNorm2d(4).eval(), nn.Flatten()]
    whole = nn.Sequential(*layers, nn.Linear(36, 5), nn.BatchNorm1d(5, affine=False, momentum=None))
    copies = [copy.deepcopy(whole) for _ in range(RANKS)]
    # Each rank's images have a brightness of their own.
    images, targets = torch.randn(12, 3, 5, 5) + torch.arange(12).view(-1, 1, 1, 1) / 4, torch.randn(12, 5)

    def step(rank):
        this_thread.rank = rank
        with BatchNormOverXlaRanks(rank, RANKS):
            outputs = copies[rank](images.chunk(RANKS)[rank])
        nn.functional.mse_loss(outputs, targets.chunk(RANKS)[rank]).backward()
        return outputs

    with ThreadPoolExecutor(RANKS) as pool:
        outputs = torch.cat(list(pool.map(step, range(RANKS))))
    expected = whole(images)
    nn.functional.mse_loss(expected, targets).backward()

    torch.testing.assert_close(outputs, expected)
    for name, weights in whole.named_parameters():
        torch.testing.assert_close(sum(twin.get_parameter(name).grad for twin in copies) / RANKS, weights.grad)
    for twin in copies:
        torch.testing.assert_close(twin.state_dict(), whole.state_dict())
