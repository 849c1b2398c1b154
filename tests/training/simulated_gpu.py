"""A pretend "cuda:0" for a CPU build of PyTorch. Values are computed on the CPU.

Tensors really report device cuda:0, so Lightning's CUDA accelerator, CUDA's autocast rules and the
GradScaler all run. Mixing devices raises as CUDA would. Waits for the device are counted.
It says nothing of kernels, speed, memory or NCCL. It patches torch: use a process of its own.

The first run builds a small library in ``__pycache__``, with g++.
"""

# ruff: noqa: E402
import collections
import contextlib
import ctypes
import importlib.metadata
import importlib.util
import pathlib
import subprocess
import sys
import tempfile
import types

SHIM = """
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
using namespace c10;
static const Device gpu(DeviceType::CUDA, 0);
struct Guard : impl::NoOpDeviceGuardImpl<DeviceType::CUDA> {
  Device exchangeDevice(Device) const override { return gpu; }
  Device getDevice() const override { return gpu; }
  Stream getStream(Device) const noexcept override { return Stream(Stream::DEFAULT, gpu); }
  Stream exchangeStream(Stream) const noexcept override { return Stream(Stream::DEFAULT, gpu); }
  void record(void**, const Stream&, const DeviceIndex, const EventFlag) const override {}
  void block(void*, const Stream&) const override {}
};
static impl::DeviceGuardImplRegistrar registrar(DeviceType::CUDA, new Guard());
namespace at {
struct CUDAHooks : CUDAHooksInterface {
  CUDAHooks(CUDAHooksArgs) {}
  bool isBuilt() const override { return true; }
  void init() const override {}
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
};
REGISTER_CUDA_HOOKS(CUDAHooks);
}
"""


def load_shim():
    """Autograd needs a device guard and hooks for CUDA. These do nothing. Built once, with g++."""
    version = importlib.metadata.version("torch")
    built = pathlib.Path(__file__).parent / "__pycache__" / f"cuda_shim-{version}.so"
    if not built.exists():
        built.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=built.parent) as folder:
            build_shim(pathlib.Path(folder)).replace(built)  # Whole, for a process beside this one.
    ctypes.CDLL(str(built))


def build_shim(folder):
    home = pathlib.Path(importlib.util.find_spec("torch").origin).parent
    name = "c10/core/impl/DeviceGuardImplInterface.h"
    header = (home / "include" / name).read_text()
    (folder / name).parent.mkdir(parents=True)
    (folder / name).write_text(header.replace("NoOpDeviceGuardImpl final", "NoOpDeviceGuardImpl"))
    command = ["g++", "-std=c++20", "-shared", "-fPIC", "-xc++", "-", "-o", folder / "shim.so"]
    command += [f"-I{folder}", f"-I{home}/include", f"-L{home}/lib", f"-Wl,-rpath,{home}/lib"]
    subprocess.run([*command, "-lc10", "-ltorch_cpu"], input=SHIM, text=True, check=True)
    return folder / "shim.so"


assert "torch" not in sys.modules, "Import this before torch."
load_shim()
import torch
import torch._dynamo  # before torch.cuda is patched
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_flatten, tree_map

aten, CUDA = torch.ops.aten, torch.device("cuda", 0)
COUNTS = collections.defaultdict(collections.Counter)
SDPA = collections.Counter()
INDEXING = {
    aten.index.Tensor,
    aten.index_put_.default,
    aten.index_put.default,
    aten._index_put_impl_.default,
}
READS = {
    aten._local_scalar_dense.default,
    aten.nonzero.default,
    aten.masked_select.default,
    aten.equal.default,
    aten._unique2.default,
    aten.unique_dim.default,
    aten.bincount.default,
    aten.is_nonzero.default,
    aten.item.default,
}


def where():
    frame, outer = sys._getframe(2), None
    while frame:
        name = frame.f_code.co_filename
        if "/hypersurv/" in name:
            return f"{name.rpartition('/hypersurv/')[2]}:{frame.f_lineno}"
        if (
            outer is None
            and name != __file__
            and "/torch/_" not in name
            and "/torch/utils/" not in name
        ):
            outer = f"({name.rpartition('site-packages/')[2]}:{frame.f_lineno})"
        frame = frame.f_back
    return outer


def note(kind):
    COUNTS[kind][where()] += 1


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, inner):
        with torch.inference_mode(inner.is_inference()):
            self = torch.Tensor._make_wrapper_subclass(
                cls,
                inner.shape,
                strides=inner.stride(),
                storage_offset=inner.storage_offset(),
                dtype=inner.dtype,
                device=CUDA,
            )
        self.inner = inner
        return self

    def __repr__(self):
        return f"OnDevice({self.inner!r})"

    def tolist(self):
        return self.detach().cpu().tolist()

    def __format__(self, spec):
        return format(self.detach().cpu(), spec)

    def numpy(self, force=False):
        if force:
            return self.detach().cpu().numpy()
        raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")

    def __reduce_ex__(self, protocol):
        return self.detach().cpu().__reduce_ex__(protocol)

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    @classmethod
    def __torch_dispatch__(cls, func, kinds, args=(), kwargs=None):
        return run(func, args, kwargs or {})


def run(func, args, kwargs):
    tensors = [x for x in tree_flatten((args, kwargs))[0] if isinstance(x, torch.Tensor)]
    on, target = any(isinstance(x, OnDevice) for x in tensors), kwargs.get("device")
    to_device = on if target is None else torch.device(target).type == "cuda"
    if (
        not on
        and not to_device
        and not any(isinstance(x, torch.device) and x.type == "cuda" for x in args)
    ):
        return func(*args, **kwargs)
    if func is aten.lift_fresh.default:
        return args[0]
    if torch._C._dispatch_has_kernel_for_dispatch_key(func.name(), "CompositeImplicitAutograd"):
        with Mode():  # inference mode hands these over whole
            return func._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
    if kwargs.get("generator") is not None and kwargs["generator"].device.type == "cpu":
        raise RuntimeError(f"{func}: expected a 'cuda' generator, but found 'cpu'")
    host = [x for x in tensors if not isinstance(x, OnDevice)]
    if func in (aten._to_copy.default, aten.copy_.default):
        copy = func is aten.copy_.default
        source, to_device = (
            (args[1], isinstance(args[0], OnDevice)) if copy else (args[0], to_device)
        )
        lazy = kwargs.get("non_blocking") or (copy and len(args) > 2 and args[2])
        if isinstance(source, OnDevice) and not to_device:
            note("read")
        elif to_device and not isinstance(source, OnDevice) and source.numel():
            note("upload, non_blocking" if lazy else "upload, blocking")
    elif func in INDEXING:
        indices = [x for x in args[1] if x is not None]
        if not isinstance(args[0], OnDevice):
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor (cpu)"
            )
        if len(args) > 2 and not isinstance(args[2], OnDevice) and args[2].ndim:
            raise RuntimeError(f"{func}: expected all tensors to be on the same device")
        for index in indices:
            if not isinstance(index, OnDevice):
                note("upload, blocking")
            elif index.dtype == torch.bool:
                note("read")
    elif on and host:
        mutable = (
            func._schema.is_mutable
            and isinstance(args[0], torch.Tensor)
            and not isinstance(args[0], OnDevice)
        )
        scalars_ok = torch.Tag.pointwise in func.tags or any(
            w in func.name() for w in ("fill", "_foreach", "add", "mul", "div", "sub")
        )
        if mutable or any(x.ndim for x in host) or not scalars_ok:
            raise RuntimeError(
                f"{func}: expected all tensors to be on the same device, but found cuda:0 and cpu"
            )
    if func in READS:
        note("read")
    COUNTS["ops"][str(func) if not func.is_view else "view"] += 1

    def plain(x):
        return x.inner if isinstance(x, OnDevice) else x

    inner_kwargs = tree_map(plain, kwargs) | (
        {"device": torch.device("cpu")} if target is not None else {}
    )
    inner_args = tree_map(plain, args)
    with torch._C._DisableAutocast():
        if func is aten._softmax.default and args[2]:  # half_to_float exists on CUDA alone
            inner_args = (inner_args[0].float(), args[1], False)
        if func is aten._softmax_backward_data.default:
            out = func(*inner_args[:3], inner_args[0].dtype).to(args[3])
        else:
            out = func(*inner_args, **inner_kwargs)
    if func is aten.copy_.default:
        return args[0]
    if not to_device:
        return out
    out = tree_map(lambda x: OnDevice(x) if isinstance(x, torch.Tensor) else x, out)
    if func._schema.is_mutable and out is None:
        return None
    if func._schema.is_mutable and torch.Tag.inplace_view not in func.tags:
        return kwargs.get("out", args[0])
    return (
        return_and_correct_aliasing(func, args, kwargs, out)
        if torch.Tag.inplace_view in func.tags
        else out
    )


class Mode(TorchDispatchMode):
    def __torch_dispatch__(self, func, kinds, args=(), kwargs=None):
        return run(func, args, kwargs or {})


def attention(
    query,
    key,
    value,
    attn_mask=None,
    *args,
    real=torch.nn.functional.scaled_dot_product_attention,
    **kwargs,
):
    if not query.is_cuda:
        return real(query, key, value, attn_mask, *args, **kwargs)
    mask = (
        None
        if attn_mask is None
        else (str(attn_mask.dtype), f"all zero: {not attn_mask.inner.any()}")
    )
    SDPA[str(query.dtype), f"head width {query.shape[-1]}", mask] += 1
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        return real(query, key, value, attn_mask, *args, **kwargs)


@contextlib.contextmanager
def simulated_cuda():
    cuda, nothing, generator = torch.cuda, lambda *a, **k: None, torch.Generator()
    torch._C._set_only_lift_cpu_tensors(True)
    torch.__future__.set_swap_module_params_on_conversion(True)
    for name, value in {
        "_initialized": True,
        "_lazy_init": nothing,
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": nothing,
        "empty_cache": nothing,
        "synchronize": nothing,
        "init": nothing,
        "is_bf16_supported": lambda *a, **k: True,
        "get_device_capability": lambda *a: (7, 0),
        "get_device_name": lambda *a: "simulated",
        "is_current_stream_capturing": lambda: False,
        "default_generators": (generator,),
        "manual_seed_all": nothing,
        "get_rng_state": lambda *a: generator.get_state(),
        "set_rng_state": nothing,
        "get_rng_state_all": list,
        "set_rng_state_all": nothing,
        "stream": lambda s: contextlib.nullcontext(),
        "get_device_properties": lambda *a: types.SimpleNamespace(total_memory=24 * 2**30),
    }.items():
        setattr(cuda, name, value)
    torch.nn.functional.scaled_dot_product_attention = attention
    with Mode(), torch.autograd.set_multithreading_enabled(False):
        yield
