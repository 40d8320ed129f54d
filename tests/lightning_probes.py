"""What a Lightning user would write: losses, subclasses and callbacks."""

import json
from pathlib import Path

import torch
from lightning import Callback
from torch import nn
from torch.nn import functional

from giemsa import checkpoint
from giemsa.lightning_modules import ImageClassifier


def added(name, /, **arguments):
    """The flags that add one of Lightning's callbacks, or one of this module's."""
    path = f"{__name__}.{name}" if name in globals() and name != "Callback" else name
    return ("--trainer.callbacks+", json.dumps({"class_path": path, "init_args": arguments}))


class FocalLoss(nn.Module):
    """It gives only the batch's mean."""

    def __init__(self, gamma: float = 2.0):
        super().__init__()
        self.register_buffer("gamma", torch.tensor(gamma))

    def forward(self, logits, labels):
        losses = functional.cross_entropy(logits, labels, reduction="none")
        return ((1 - (-losses).exp()) ** self.gamma * losses).mean()


class OwnRate(ImageClassifier):
    def configure_optimizers(self):
        return torch.optim.Adagrad(self.parameters(), 0.05)


class OwnScheduler(ImageClassifier):
    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.05)
        # No epoch improves by this much.
        scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.99)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val_loss"}}


class Watch(Callback):
    """Saves the weights after each step, and the weights, logits and labels of each validation."""

    def __init__(self):
        self.seen = {"steps": [], "losses": [], "validations": [], "optimizers": []}

    def on_train_batch_start(self, trainer, module, batch, batch_idx):
        optimizer = trainer.optimizers[0]
        self.seen["optimizers"].append((type(optimizer).__name__, optimizer.param_groups[0].get("momentum")))

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        self.seen["steps"].append((trainer.current_epoch, _copy(module)))
        self.seen["losses"].append((float(outputs["loss"]), int(batch["weight"].sum())))

    def on_validation_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if batch_idx == 0:
            self.seen["validations"].append({"weights": _copy(module), "logits": [], "labels": []})
        real, validation = batch["weight"] > 0, self.seen["validations"][-1]
        validation["logits"] += module._logits(batch)[real].tolist()
        validation["labels"] += batch["label"][real].tolist()

    def teardown(self, trainer, module, stage):
        self.seen["final"] = _copy(module)
        torch.save(self.seen, Path(trainer.default_root_dir, f"watch-{trainer.global_rank}.pt"))


class PeakAt(Callback):
    """Logs a metric of its own, which is highest at one epoch."""

    def __init__(self, epoch: int):
        self.epoch = epoch

    def on_validation_epoch_end(self, trainer, module):
        module.log("closeness", -float(abs(trainer.current_epoch - self.epoch)))


class HiddenBest(Callback):
    """As on NFS, the other ranks do not see best.ckpt yet."""

    def on_train_end(self, trainer, module):
        if trainer.global_rank:
            exists = Path.exists
            Path.exists = Path.is_file = lambda path, **_: path.name != "best.ckpt" and exists(path)
            assert not Path(trainer.default_root_dir, "checkpoints", "best.ckpt").exists()
            checkpoint.load = None


def _copy(module):
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}
