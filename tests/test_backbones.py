"""Backbones from the Hugging Face hub and from a folder. The hub is a cache that the test fills, or its own port."""

import hashlib
import json
import os
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import huggingface_hub
import pandas as pd
import pytest
import timm
import torch

from giemsa import checkpoint
from giemsa.errors import UserError
from giemsa.lightning_modules import ImageClassifier
from tests.helpers import TINY, best, giemsa, predictions, spawn

MEAN, STD = [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]
COMMIT = "c" * 40
# The published model is narrower than the architecture's default, so only its config can rebuild it.
NARROW = {"channels": [8, 16, 16, 16]}


def publish(folder, architecture="resnet10t", arguments=NARROW):
    """A model as timm saves it for the hub."""
    model = timm.create_model(architecture, pretrained_cfg_overlay={"mean": MEAN, "std": STD}, **arguments)
    timm.models.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    return model


@pytest.fixture(autouse=True)
def hub_cache(monkeypatch):
    """The repository lab/model at `main` and at `v1`, in a cache beyond which nothing can be reached."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(Path("hub").absolute()))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    repository = Path("hub/models--lab--model")
    (repository / "refs").mkdir(parents=True)
    for revision in ("main", "v1"):
        (repository / "refs" / revision).write_text(COMMIT)
    return repository / "snapshots" / COMMIT


def built(name, weights="pretrained", size=32):
    model = ImageClassifier(name, weights, size)
    model.build(2, model.weights)
    model.classes = ["healthy", "infected"]
    return model.eval()


@pytest.mark.parametrize("name", ["hf-hub:lab/model", "hf_hub:lab/model@v1", "local-dir:SECRET", "local-dir:~/SECRET"])
def test_weights_and_normalisation_come_from_the_source_and_the_checkpoint_opens_without_it(name, hub_cache):
    os.environ["HOME"] = str(Path.cwd())
    source = publish(hub_cache if name.startswith("hf") else "SECRET")
    model, images = built(name), torch.rand(2, 3, 32, 32)
    assert model.network.backbone.layer1[0].conv1.weight.equal(source.layer1[0].conv1.weight)
    assert model.network.mean.flatten().tolist() == pytest.approx(MEAN)
    assert model.network.std.flatten().tolist() == pytest.approx(STD)
    checkpoint.save(model.to_checkpoint(), Path("model.ckpt"))
    shutil.rmtree(hub_cache if name.startswith("hf") else "SECRET")
    opened = ImageClassifier.load_from_checkpoint("model.ckpt").eval()
    assert opened(images).equal(model(images))
    assert opened.title == model.title == f"{name if name.startswith('hf') else 'resnet10t'} at 32 px"
    assert b"SECRET" not in Path("model.ckpt").read_bytes()


@pytest.mark.parametrize("name", ["hf-hub:lab/model", "local-dir:folder"])
def test_a_file_or_none_replaces_the_sources_weights(name, hub_cache):
    source = publish(hub_cache if name.startswith("hf") else "folder")
    other = timm.create_model("resnet10t", **NARROW)
    torch.save(other.state_dict(), "other.pth")
    assert built(name, "other.pth").network.backbone.layer1[0].conv1.weight.equal(other.layer1[0].conv1.weight)
    fresh = built(name, None).network.backbone.layer1[0].conv1.weight
    assert fresh.shape == source.layer1[0].conv1.weight.shape
    assert not fresh.equal(source.layer1[0].conv1.weight)


def test_a_transformer_is_fitted_to_the_image_size():
    publish("folder", "vit_tiny_patch16_224", {"depth": 1})
    assert built("local-dir:folder", size=48).network.backbone.pos_embed.shape == (1, 10, 192)
    with pytest.raises(UserError, match="image_size 32 or 48"):
        built("local-dir:folder", size=40)


@pytest.mark.filterwarnings("ignore:Mapping deprecated model name")
def test_a_name_that_timm_has_replaced_has_the_normalisation_of_its_weights():
    assert built("xception", None, 107).network.mean.flatten().tolist() == [0.5] * 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lab/model", "hf-hub:lab/model"),
        ("hub:lab/model", "hf-hub, local-dir"),
        ("hf-hub:lab/absent", "config.json of hf-hub:lab/absent could not be downloaded"),
        ("hf-hub:a/b/c", "could not be downloaded"),
        ("local-dir:absent", "does not hold the config.json of a timm model"),
        ("local-dir:transformers", "does not hold the config.json of a timm model"),
        ("local-dir:newer", "timm has no backbone 'resnet10tt'"),
        ("local-dir:grey", "does not take colour images"),
        ("local-dir:empty", "does not hold weights"),
    ],
)
def test_a_source_that_cannot_work_is_named(name, message):
    configs = {
        "transformers": {"architectures": ["ResNetModel"]},
        "newer": {"architecture": "resnet10tt"},
        "grey": {"architecture": "resnet10t", "pretrained_cfg": {"input_size": [1, 32, 32]}},
        "empty": {"architecture": "resnet10t", "pretrained_cfg": {}},
    }
    for folder, config in configs.items():
        Path(folder).mkdir()
        Path(folder, "config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match=message):
        built(name)


@pytest.mark.slow
@pytest.mark.usefixtures("no_plots")
def test_a_run_from_a_folder_is_shared_without_its_path_and_works_once_it_is_gone(cells):
    publish("SECRET")
    data = ("--data.path", cells / "manifest.csv")
    giemsa("fit", *TINY, *data, "--model.backbone", "local-dir:SECRET", "--run_dir", "run")
    shutil.rmtree("SECRET")
    giemsa("export", "--ckpt_path", best("run"), "--output", "shared.ckpt")
    assert [path for path in Path().glob("shared*") if b"SECRET" in path.read_bytes()] == []
    assert "SECRET" not in Path("run/summary.json").read_text() + Path("run/methods.txt").read_text()
    for name, model in (("own", best("run")), ("other", "shared.ckpt")):
        giemsa("predict", "--ckpt_path", model, *data, "--run_dir", name)
    pd.testing.assert_series_equal(predictions("other")["probability"], predictions("own")["probability"])


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        file = Path("published", self.path.rpartition("/")[2])
        content = file.read_bytes() if file.is_file() else b""
        self.send_response(200 if content else 404)
        headers = {"ETag": hashlib.sha256(content).hexdigest(), "X-Repo-Commit": COMMIT, "Content-Length": len(content)}
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.mark.slow
def test_check_downloads_from_the_hub_and_the_job_then_asks_it_nothing(cells):
    publish("published")
    flags = ("check", *TINY, "--data.path", cells / "manifest.csv")
    flags += ("--model.backbone", "hf-hub:lab/new", "--model.weights", "pretrained")
    os.environ |= {"HF_HOME": "home", "HF_HUB_CACHE": "hub", "HF_HUB_DISABLE_TELEMETRY": "1", "no_proxy": "*"}
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
        assert "Downloading the weights of hf-hub:lab/new" in spawn(*flags).stdout
        hub.shutdown()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        os.environ["HF_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert "Ready" in spawn(*flags).stdout
        silent.setblocking(False)
        with pytest.raises(BlockingIOError):
            silent.accept()
