"""The ONNX graph: uint8 images of any size in, calibrated probabilities out."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from torch import Tensor, nn
from torch.nn import functional

from giemsa.explain import Subject
from giemsa.runtime.cache import cache_root

INPUT, OUTPUT = "images", "probabilities"
_IMAGES_AT_ONCE = 32


class _Deployed(nn.Module):
    def __init__(self, subject: Subject, size: int) -> None:
        super().__init__()
        self.subject, self.size = subject, size

    def forward(self, pixels: Tensor) -> Tensor:
        images = pixels.permute(0, 3, 1, 2).float()
        # As Pillow resized the training images: across, then down, rounding after each.
        for shape in ((images.shape[2], self.size), (self.size, self.size)):
            images = (functional.interpolate(images, shape, mode="bilinear", antialias=True) + 0.5).floor()
        return self.subject(images / 255).softmax(dim=1)


def to_onnx(subject: Subject, size: int) -> onnx.ModelProto:
    axes = {axis: torch.export.Dim(name) for axis, name in enumerate(("batch", "height", "width"))}
    example = torch.zeros(2, size + 7, size + 13, 3, dtype=torch.uint8)
    return exported(_Deployed(subject, size), (example,), [INPUT], [OUTPUT], (axes,))


def exported(
    module: nn.Module, example: tuple[Tensor, ...], inputs: list[str], outputs: list[str], free_axes: tuple[Any, ...]
) -> onnx.ModelProto:
    program = torch.onnx.export(
        module.eval(),
        example,
        input_names=inputs,
        output_names=outputs,
        dynamic_shapes=free_axes,
        opset_version=18,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    # The exporter notes the source file and line of every node.
    for part in (
        model.graph,
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.input,
        *model.graph.output,
        *model.graph.initializer,
    ):
        del part.metadata_props[:]
        part.doc_string = ""
    return model


def quantised(model: onnx.ModelProto, pixels: np.ndarray) -> onnx.ModelProto:
    """Weights and activations in 8 bits, with ranges from `pixels`. Resizing and the last layer stay in fp32."""
    weighted = [index for index, node in enumerate(model.graph.node) if node.op_type in ("Conv", "Gemm", "MatMul")]
    nodes = [node.name for node in model.graph.node[weighted[0] : weighted[-1]]]

    class Reader(quantization.CalibrationDataReader):
        batches = iter(np.array_split(pixels, max(1, len(pixels) // 8)))

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(({INPUT: batch} for batch in self.batches), None)

    with tempfile.TemporaryDirectory(dir=cache_root()) as folder:
        source, target = Path(folder, "fp32.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            Reader(),
            per_channel=True,
            # With 7-bit weights, processors without VNNI cannot overflow, so all give the same answer.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=nodes,
        )
        return onnx.load(target)


class Runner:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self._session.run([OUTPUT], {INPUT: np.ascontiguousarray(pixels)})[0]

    def on_rows(self, pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
        chunks: Iterable[np.ndarray] = np.array_split(rows, max(1, len(rows) // _IMAGES_AT_ONCE))
        return np.concatenate([self(pixels[chunk]) for chunk in chunks])
