"""A second device for a machine that has none. It computes on the CPU, and refuses what a GPU or a Mac would.

Its tensors claim to be on torch's `meta` device, the only one besides the CPU that every build can name.
"""

import re
from contextlib import contextmanager
from functools import cache
from importlib.resources import files
from unittest.mock import patch

import torch
from lightning.pytorch.accelerators import CPUAccelerator
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

from giemsa.runtime import hardware

DEVICE = torch.device("meta")
aten = torch.ops.aten
_TAKE_INDICES_FROM_THE_CPU = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)


class DeviceError(RuntimeError):
    pass


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, content):
        if content.dtype == torch.float64:
            raise DeviceError("MPS has no float64")
        layout = {"strides": content.stride(), "storage_offset": content.storage_offset(), "dtype": content.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, content.shape, device=DEVICE, **layout)
        tensor.content = content
        return tensor

    def __repr__(self):
        return f"OnDevice({self.content})"

    def tolist(self):
        return self.content.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


def _run(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    reads_device = any(isinstance(tensor, OnDevice) for tensor in tensors)
    target = kwargs.get("device")
    if not reads_device and target != DEVICE:
        return operation(*args, **kwargs)
    if operation.overloadpacket in _TAKE_INDICES_FROM_THE_CPU:
        strays = [] if isinstance(args[0], OnDevice) else [args[0]]
        strays += [values for values in args[2:3] if not isinstance(values, OnDevice) and values.dim()]
    else:
        strays = [tensor for tensor in tensors if not isinstance(tensor, OnDevice) and tensor.dim()]
    if strays and operation.overloadpacket not in (aten.copy_, aten._to_copy):
        raise DeviceError(f"{operation} got tensors on two devices")
    _require_on_mps(operation, args)

    plain_args, plain_kwargs = tree_map_only(OnDevice, lambda tensor: tensor.content, (args, kwargs))
    result = operation(*plain_args, **plain_kwargs | ({"device": torch.device("cpu")} if target else {}))
    if target not in (None, DEVICE) or (operation is aten.copy_.default and not isinstance(args[0], OnDevice)):
        return result
    return return_and_correct_aliasing(operation, args, kwargs, tree_map_only(torch.Tensor, OnDevice, result))


def _require_on_mps(operation, args):
    if not has_mps_kernel(operation.name().removeprefix("aten::")):
        raise DeviceError(f"MPS lacks {operation}")
    # Its kernel exists in torch 2.9, and refuses these at run time.
    if operation is aten.grid_sampler_2d.default and (args[2] == 2 or args[3] == 1):
        raise DeviceError("MPS lacks grid_sample's bicubic mode and border padding")


@cache
def _declarations():
    text = (files("torchgen") / "packaged/ATen/native/native_functions.yaml").read_text()
    return {entry.partition("(")[0]: entry for entry in re.sub(r"#.*", "", text).split("\n- func: ")}


def has_mps_kernel(name):
    """By torch's own table of operators."""
    entry = _declarations().get(name, "")
    if re.search(r"\bMPS\b|Composite\w+Autograd(NonFunctional)?\b", entry):
        return True
    if delegate := re.search(r"structured_delegate: (\S+)", entry):
        return has_mps_kernel(delegate[1])
    return "dispatch:" not in entry


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _run(operation, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These move their data without passing the dispatcher."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") in (DEVICE, DEVICE.type):
            return function(*args, **kwargs | {"device": "cpu"}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(args[0], OnDevice):
            return args[0].content.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], OnDevice):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.tensor(part) if isinstance(part, list) else part for part in index)
            values = [torch.as_tensor(value, dtype=args[0].dtype) for value in args[2:]]
            return function(args[0], index, *values)
        return function(*args, **kwargs)


class SimulatedGpu(SingleDeviceStrategy):
    def __init__(self):
        super().__init__(DEVICE)


@contextmanager
def simulated_gpu():
    """Gives the flags that put a command on the device."""
    autocast = hardware.autocast
    with (
        patch.object(CPUAccelerator, "setup_device"),
        patch.object(hardware, "autocast", lambda device, dtype: autocast(torch.device("cpu"), dtype)),
        _Constructors(),
        _Operations(),
    ):
        yield ("--trainer.strategy", f"{{class_path: {__name__}.SimulatedGpu}}", "--trainer.inference_mode", "false")
