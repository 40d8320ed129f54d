"""What a user would write instead of giemsa: Lightning, ImageFolder and timm."""

from pathlib import Path

import timm
import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder


class Plain(LightningModule):
    def __init__(self, backbone: str, pretrained: bool, drop_layers: list[str], channels_last: bool) -> None:
        super().__init__()
        self.backbone = timm.create_model(backbone, pretrained=pretrained, num_classes=0).eval()
        for name in drop_layers:
            setattr(self.backbone, name, nn.Identity())
        with torch.no_grad():
            width = self.backbone(torch.zeros(1, 3, 96, 96)).shape[1]
        self.head = nn.Sequential(nn.Linear(width, 1024), nn.ReLU(), nn.Dropout(0.5), nn.Linear(1024, 1))
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.to(memory_format=self.layout)

    def enter_stage(self, rate: float, unfreeze: list[str] | str) -> None:
        self.rate = rate
        self.backbone.requires_grad_(False).eval()
        for name in [""] if unfreeze == "all" else unfreeze:
            self.backbone.get_submodule(name).requires_grad_(True).train()

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.backbone(images.contiguous(memory_format=self.layout)))[:, 0].float()

    def training_step(self, batch: list[Tensor], index: int) -> Tensor:
        return nn.functional.binary_cross_entropy_with_logits(self(batch[0]), batch[1].float())

    def validation_step(self, batch: list[Tensor], index: int) -> None:
        self.log("val_loss", self.training_step(batch, index))

    def test_step(self, batch: list[Tensor], index: int) -> None:
        self.log("accuracy", ((self(batch[0]) > 0) == batch[1]).float().mean())

    def configure_optimizers(self) -> dict:
        optimiser = torch.optim.Adam([weights for weights in self.parameters() if weights.requires_grad], self.rate)
        plateau = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, factor=0.1, patience=1, min_lr=1e-7)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": plateau, "monitor": "val_loss", "strict": False}}


def loader(folder: Path, model: Plain, size: int, batch_size: int, workers: int, augment: bool) -> DataLoader:
    config = model.backbone.pretrained_cfg
    # The nearest that torchvision comes to the augmentation of `cells`.
    varied = [
        transforms.RandomHorizontalFlip(),
        transforms.RandomAffine(180, (0.025, 0.025), (0.83, 1.05)),
        transforms.ColorJitter(0.2, 0.3, 0.3, 0.05),
        transforms.GaussianBlur(5, (0.1, 1.4)),
    ]
    steps = [transforms.Resize((size, size)), *(varied if augment else []), transforms.ToTensor()]
    images = ImageFolder(folder, transforms.Compose([*steps, transforms.Normalize(config["mean"], config["std"])]))
    return DataLoader(
        images,
        batch_size,
        shuffle=folder.name == "train",
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=workers > 0 and torch.cuda.is_available(),
    )
