"""The giemsa command on XLA's CPU device, which Lightning is told is a TPU. It runs in the `tpu` environment.

With RANKS=2, torch-xla's own launcher is told of two chips. So its process pool, its thread for each rank and its
pickling are the real ones. Collectives between XLA's CPU devices abort, so they go through a pipe instead, where a
rank waits for a lost partner for ever, as on a TPU.
"""

import multiprocessing
import os
import pickle
from types import SimpleNamespace

import torch
import torch_xla
from lightning.fabric.accelerators import XLAAccelerator
from torch_xla import runtime
from torch_xla._internal import pjrt
from torch_xla.core import xla_model

from giemsa.cli import main

RANKS = int(os.environ.get("RANKS", 1))
PIPE = multiprocessing.Pipe()


def exchange(tensors):
    """Both ranks' tensors on the CPU, in the order of the ranks."""
    # Otherwise each collective would compute the step anew from its start.
    torch_xla.sync()
    rank, own = runtime.global_ordinal(), [tensor.detach().cpu() for tensor in tensors]
    if rank == 0:
        PIPE[rank].send_bytes(pickle.dumps(own))
    other = pickle.loads(PIPE[rank].recv_bytes())
    if rank == 1:
        PIPE[rank].send_bytes(pickle.dumps(own))
    return (other, own) if rank else (own, other)


def all_reduce(kind, tensors, scale=1.0, **_):
    assert kind == xla_model.REDUCE_SUM
    with torch.no_grad():
        for tensor, *parts in zip(tensors, *exchange(tensors), strict=True):
            tensor.copy_((sum(parts) * scale).to(tensor.dtype))
    return tensors


def all_gather(tensor, **_):
    return torch.cat([part for (part,) in exchange([tensor])]).to(tensor.device)


class Chips:
    """What the launcher asks of a device's plugin."""

    def physical_chip_count(self):
        return RANKS

    def configure_multiprocess(self, rank, world_size):
        runtime._ORDINAL, runtime._WORLD_SIZE = rank, world_size
        xla_model.all_reduce, xla_model.all_gather = all_reduce, all_gather


XLAAccelerator.auto_device_count = staticmethod(lambda: RANKS)
pjrt.plugins = SimpleNamespace(using_dynamic_plugins=lambda: True, default=Chips)
# Each process's CPU device has the ordinal 0, which the launcher would take for a rank that ran twice.
pjrt._merge_replica_results = dict
main()
