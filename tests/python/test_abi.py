"""The ctypes structs and constants against the header, and the layer that takes raw addresses."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tilewright as tw
from reference import Layer, error
from tilewright import abi

INCLUDE = Path(__file__).parents[2] / "include"
HEADER = re.sub(r"/\*.*?\*/", "", (INCLUDE / "tilewright/tilewright.h").read_text(), flags=re.S)


def test_structs_and_constants_are_the_compilers(tmp_path):
    ours = {}
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", HEADER, re.S):
        struct = getattr(abi, name.removeprefix("tw_").title().replace("_", ""))
        fields = re.findall(r"(\w+)(?:\[\d+\])?;", body)
        assert [field[0] for field in struct._fields_] == fields
        ours[f"sizeof({name})"] = ctypes.sizeof(struct)
        for field, kind in struct._fields_:
            member = f"(({name}*)0)->{field}"
            ours[f"offsetof({name}, {field})"] = getattr(struct, field).offset
            ours[f"sizeof({member})"] = getattr(struct, field).size
            ours[f"_Generic({member}, float: 1, double: 1, default: 0)"] = kind in (ctypes.c_float, ctypes.c_double)
    for name in re.findall(r"TW_(\w+) = ", HEADER):
        ours[f"TW_{name}"] = getattr(abi, name)
    ours["TW_VERSION_MINOR"] = int(tw.__version__.split(".")[1])
    assert len(ours) > 600

    checks = "".join(f'_Static_assert({text} == {int(value)}, "{text}");\n' for text, value in ours.items())
    (tmp_path / "check.c").write_text(f"#include <stddef.h>\n#include <tilewright/tilewright.h>\n{checks}")
    subprocess.run(
        [os.environ.get("CC", "cc"), "-std=c11", "-fsyntax-only", f"-I{INCLUDE}", tmp_path / "check.c"], check=True
    )


def test_a_tensor_is_packed_as_the_struct():
    tensor = tw.Tensor(4096, (2, 3), "bfloat16", "cuda:5", (1, -7))
    view = abi.Tensor.from_address(tensor.pointer)
    assert (view.data, view.device.type, view.device.id, view.ndim, view.byte_offset) == (4096, 2, 5, 2, 0)
    assert (view.dtype.code, view.dtype.bits, view.dtype.lanes) == (4, 16, 1)
    assert [list((ctypes.c_int64 * 2).from_address(at)) for at in (view.shape, view.strides)] == [[2, 3], [1, -7]]


def test_a_plan_runs_on_raw_addresses(device, rng):
    layer = Layer(rng)
    x, y = rng.normal(size=(5, 256)).astype(np.float16), np.empty((5, 72), np.float16)
    with tw.Context(device) as context, layer.weight(device) as weight:
        stream = context.create_stream()
        tensors = {"x": tw.Tensor(context.allocate(x.nbytes), x.shape, "float16", device)}
        tensors["y"] = tw.Tensor(context.allocate(y.nbytes), y.shape, "float16", device)
        epilogue = abi.EpilogueAttrs(activation=abi.ACTIVATION_RELU)
        attrs = abi.LinearAttrs(max_m=64, epilogue=ctypes.addressof(epilogue))
        plan = tw.Plan(context, "linear", attrs, weight=weight, **tensors)
        assert plan.max_m == 64 and plan.kernel(5).name
        workspace = context.allocate(plan.workspace_size)
        context.copy(tensors["x"].address, x.ctypes.data, x.nbytes, stream)
        plan.run(stream=stream, workspace=workspace, workspace_size=plan.workspace_size, weight=weight, **tensors)
        context.copy(y.ctypes.data, tensors["y"].address, y.nbytes, stream)
        context.synchronize(stream)
        with pytest.raises(tw.Error, match="workspace_size"):
            plan.run(weight=weight, **tensors)
        for address in (workspace, tensors["x"].address, tensors["y"].address):
            context.free(address)
        context.destroy_stream(stream)
    assert error(y, np.maximum(x @ layer.values.T, 0)) < 1e-3


def test_misuse_of_the_raw_layer_is_named():
    context, tensor = tw.Context(), tw.Tensor(0, (0, 4), "float32")
    plan = tw.Plan(context, "copy", x=tensor, y=tensor)
    for kind, words, action in [
        (AttributeError, "max_n", lambda: abi.LinearAttrs(max_n=1)),
        (ValueError, "operation is 'gemm'", lambda: tw.Plan(context, "gemm")),
        (TypeError, "attrs is a LinearAttrs", lambda: tw.Plan(context, "copy", abi.LinearAttrs())),
        (TypeError, "no tensor 'z'", lambda: plan.run(z=tensor)),
        (TypeError, "x is a int", lambda: plan.run(x=8, y=tensor)),
        (TypeError, "weight is a Tensor", lambda: tw.Plan(context, "linear", weight=tensor)),
        (tw.Error, "weight does not point", lambda: tw.Plan(context, "linear", x=tensor, weight=plan)),
        (ValueError, "as many strides", lambda: tw.Tensor(0, (1, 2), "float32", strides=(1,))),
        (ValueError, "as many strides", lambda: tw.Tensor(0, (1, 2), "float32", strides=())),
        (ValueError, "device is 'tpu'", lambda: tw.Context("tpu")),
        (tw.Error, "sm_1", lambda: tw.Context(plugin="sm_1")),
    ]:
        with pytest.raises(kind, match=words):
            action()
    plan.close()
    with pytest.raises(ValueError, match="plan is a Plan that has been closed"):
        plan.run(x=tensor, y=tensor)
