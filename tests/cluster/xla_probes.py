"""Callbacks that watch or disturb a run on XLA."""

import json
import os
import re
import signal
import threading
from pathlib import Path

import torch
from lightning import Callback

from giemsa.errors import UserError


class FirstStep(Callback):
    """Saves the first step's gradients, and the buffers as its forward pass left them."""

    def setup(self, trainer, module, stage):
        # An untrained ResNet ends each block with a scale of 0, which lets no gradient into it.
        for layer in module.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                torch.nn.init.ones_(layer.weight)

    def on_before_optimizer_step(self, trainer, module, optimizer):
        if trainer.global_step == 0:
            self.gradients = {name: weights.grad.clone() for name, weights in module.named_parameters()}

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if trainer.global_step == 1:
            tensors = self.gradients | dict(module.named_buffers())
            path = Path(trainer.default_root_dir, f"first-step-{trainer.global_rank}.pt")
            torch.save({name: tensor.cpu() for name, tensor in tensors.items()}, path)


class Counters(Callback):
    """Writes what XLA has counted, and what the convolutions of training and of prediction were compiled to."""

    def __init__(self):
        self.compilations, self.products, self.reads_in_steps = [], {}, 0

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        self.reads_before = self.fallbacks().get("aten::_local_scalar_dense", 0)

    def on_before_backward(self, trainer, module, loss):
        self.products.setdefault("training", self.products_in(loss))

    def on_before_optimizer_step(self, trainer, module, optimizer):
        self.reads_in_steps += self.fallbacks().get("aten::_local_scalar_dense", 0) - self.reads_before

    def on_train_epoch_end(self, trainer, module):
        from torch_xla.debug import metrics

        self.compilations.append(metrics.counter_value("UncachedCompile"))
        self.rank = trainer.global_rank

    def on_fit_end(self, trainer, module):
        predict_step = module.predict_step

        def note_products(layer, inputs, logits):
            self.products["prediction"] = self.products_in(logits)

        def watched(batch):
            with module.network.head[-1].register_forward_hook(note_products):
                outputs = predict_step(batch)
            self.write(trainer)
            return outputs

        module.predict_step = watched
        self.write(trainer)

    def write(self, trainer):
        counted = {name: getattr(self, name) for name in ("compilations", "products", "reads_in_steps")}
        counted["fallbacks"] = self.fallbacks()
        Path(trainer.default_root_dir, f"counters-{self.rank}.json").write_text(json.dumps(counted))

    @staticmethod
    def fallbacks():
        from torch_xla.debug import metrics

        return {name: metrics.counter_value(name) for name in metrics.counter_names() if name.startswith("aten::")}

    @staticmethod
    def products_in(tensor):
        """The type and the precision of each convolution and matrix product that is still to be computed."""
        import torch_xla

        lines = re.findall(r"= (\w+)\[\S* (?:convolution|dot)\((.*)", torch_xla._XLAC._get_xla_tensors_hlo([tensor]))
        return sorted({f"{kind} {'highest' if '{highest,highest}' in rest else 'default'}" for kind, rest in lines})


class Noise(Callback):
    """Notes a random number from the device's generator after each step."""

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        with Path(trainer.default_root_dir, f"noise-{trainer.global_rank}").open("a") as lines:
            print(float(torch.rand(1, device=module.device).cpu()), file=lines)


class Mishap(Callback):
    """The second rank notes its process and then fails, dies or hangs, while the first waits in a collective."""

    def __init__(self, kind: str):
        self.kind = kind

    def setup(self, trainer, module, stage):
        assert threading.current_thread() is not threading.main_thread()
        Path(f"pid-{trainer.global_rank}").write_text(str(os.getpid()))
        trainer.strategy.barrier()
        if trainer.global_rank == 1:
            if self.kind == "error":
                raise UserError("The second rank has lost its disk.")
            if self.kind == "death":
                os.kill(os.getpid(), signal.SIGKILL)
            Path("waiting").touch()
            threading.Event().wait()
