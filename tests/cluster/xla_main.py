"""The giemsa command on XLA's CPU device, which Lightning is told is a TPU. It runs in the `tpu` environment.

Collectives between XLA's CPU devices abort, so with RANKS=2 they go through a pipe instead. That checks giemsa
under Lightning's XLAStrategy, and not XLA's collectives.
"""

import multiprocessing
import os
import pickle

import torch
from lightning.fabric.accelerators import XLAAccelerator
from torch_xla import runtime
from torch_xla.core import xla_model
from torch_xla.distributed import xla_multiprocessing

from giemsa.cli import main

RANKS = int(os.environ.get("RANKS", 1))


def become(rank, pipe, function, args):
    def exchange(value):
        if rank == 0:
            pipe.send_bytes(pickle.dumps(value))
        other = pickle.loads(pipe.recv_bytes())
        if rank == 1:
            pipe.send_bytes(pickle.dumps(value))
        return [other, value] if rank else [value, other]

    def all_reduce(kind, tensors, scale=1.0, **_):
        with torch.no_grad():
            for tensor, *parts in zip(tensors, *exchange([tensor.cpu() for tensor in tensors]), strict=True):
                tensor.copy_(sum(parts) * scale)
        return tensors

    runtime.world_size = lambda: RANKS
    runtime.global_ordinal = runtime.local_ordinal = lambda: rank
    runtime.host_index = lambda: 0
    xla_model.all_reduce = all_reduce
    xla_model.all_gather = lambda tensor, **_: torch.cat(exchange(tensor.cpu())).to(tensor.device)
    xla_model.rendezvous = lambda tag, payload=b"", replicas=(): exchange(payload)
    function(rank, *pickle.loads(args))


def spawn(function, args, **_):
    context = multiprocessing.get_context("fork")
    ranks = [
        context.Process(target=become, args=(rank, pipe, function, pickle.dumps(args)))
        for rank, pipe in enumerate(context.Pipe())
    ]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(250)
        if rank.exitcode != 0:
            for other in ranks:
                other.kill()
            raise RuntimeError(f"a rank ended with {rank.exitcode}")


XLAAccelerator.auto_device_count = staticmethod(lambda: RANKS)
xla_multiprocessing.spawn = spawn
main()
