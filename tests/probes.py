"""Callbacks and methods that tests add through the config, as a user would add their own."""

import os
import resource
import signal
import time
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from lightning import Callback
from lightning.pytorch.strategies import DDPStrategy

from giemsa.explain import Attribution, Method


class SignalAt(Callback):
    """Sends this process a signal after one batch, once for a run folder."""

    def __init__(self, epoch: int, batch: int, name: str = "SIGTERM", rank: int = 0):
        self.place, self.number = (epoch, batch, rank), getattr(signal, name)

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        mark = Path(trainer.default_root_dir, f"signalled-{self.place}")
        if (trainer.current_epoch, batch_idx, trainer.global_rank) == self.place and not mark.exists():
            mark.touch()
            os.kill(os.getpid(), self.number)


class WaitAt(Callback):
    """Crawls through one epoch on the first attempt, so that a signal from outside lands in it."""

    def __init__(self, epoch: int):
        self.epoch = epoch

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        root = Path(trainer.default_root_dir)
        if trainer.current_epoch == self.epoch and batch_idx == 2 and not (root / "go").exists():
            (root / "waiting").touch()
            deadline = time.monotonic() + 120
            while not (root / "go").exists() and time.monotonic() < deadline:
                time.sleep(0.05)


class Record(Callback):
    """Saves each rank's weights at the start and after each epoch, and the rows that it trained on."""

    def __init__(self):
        self.states, self.rows, self.adam_steps, self.inputs = [], [], [], set()

    def on_train_start(self, trainer, module):
        self.on_train_epoch_end(trainer, module)

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.inputs |= batch.keys() & {"pixels", "features"}
        self.rows += [(trainer.current_epoch, row) for row in batch["row"].cpu()[batch["weight"].cpu() > 0].tolist()]

    def on_train_epoch_end(self, trainer, module):
        self.states.append({name: tensor.cpu().clone() for name, tensor in module.state_dict().items()})
        steps = [int(state["step"]) for state in trainer.optimizers[0].state.values()]
        self.adam_steps.append(max(steps, default=0))
        record = {"states": self.states, "rows": self.rows, "adam_steps": self.adam_steps, "inputs": self.inputs}
        torch.save(record, Path(trainer.default_root_dir, f"record-{trainer.global_rank}.pt"))


class ConstantLoss(Callback):
    """Makes every epoch a plateau."""

    def on_fit_start(self, trainer, module):
        log_dict = module.log_dict
        module.log_dict = lambda values: log_dict({**values, "val_loss": 1.0})


class Darkness(Method):
    name, title = "darkness", "Darkness"

    def attribute(self, subject, image, target, seed):
        return Attribution(1 - image[1].numpy(), signed=False)


class Target(Method):
    """Its map is the index of the class that it was asked to explain."""

    name, title = "target", "Target"

    def attribute(self, subject, image, target, seed):
        return Attribution(np.full(image.shape[1:], target, dtype=np.float32), signed=False)


class Nothing(Method):
    name, title = "nothing", "Nothing"

    def attribute(self, subject, image, target, seed):
        return Attribution(np.zeros(image.shape[1:], dtype=np.float32), signed=False)


class Trouble(Method):
    """Fails, sleeps or is signalled, while a file of that name lies in the working folder."""

    name, title = "trouble", "Trouble"

    def attribute(self, subject, image, target, seed):
        if Path("fail").exists():
            raise RuntimeError("out of memory")
        if Path("signal").exists():
            os.kill(os.getpid(), signal.SIGTERM)
        if Path("sleep").exists():
            time.sleep(float(Path("sleep").read_text()))
        return Attribution(image[0].numpy())


class ImpatientDDP(DDPStrategy):
    def __init__(self):
        # Long enough for the second rank to start on a busy machine.
        super().__init__(timeout=timedelta(seconds=30))


class WaitToPredict(Callback):
    """Holds the third batch of the first attempt back, so that a signal from outside lands before the end."""

    def on_predict_batch_start(self, trainer, module, batch, batch_idx, dataloader_idx=0):
        waiting = Path(trainer.default_root_dir, f"waiting-{trainer.global_rank}")
        if batch_idx == 2 and not waiting.exists():
            waiting.touch()
            time.sleep(120)


class CapMemory(Callback):
    """As `ulimit -v` does, at so much more than the process has when it starts to score."""

    def __init__(self, megabytes: int):
        self.megabytes = megabytes

    def on_predict_start(self, trainer, module):
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + self.megabytes * 2**20,) * 2)
