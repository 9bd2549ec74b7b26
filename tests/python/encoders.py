"""Quantizes a model's folder as other tools do. An encoder gives a matrix's tensors, and the weights that they hold."""

import functools
import json

import ml_dtypes
import numpy as np
import pytest

from models import load_tensors, read_json, save_model, save_tensors

E4M3 = ml_dtypes.float8_e4m3fn
NF4 = np.array(  # From the QLoRA paper.
    [
        *(-1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635),
        *(-0.18477343022823334, -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725),
        *(0.24611230194568634, 0.33791524171829224, 0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0),
    ],
    "f4",
)


def encoded(folder, settings, encoder_of, more=None):
    """A quantized copy. `folder` gets the weights that the copy holds. A module whose encoder is None stays dense."""
    exact, packed = load_tensors(folder), load_tensors(folder)
    for name in sorted(exact):
        module = name.removesuffix(".weight")
        if module != name and exact[name].ndim == 2 and (encoder := encoder_of(module)):
            parts, exact[name] = encoder(packed.pop(name))
            packed |= {f"{module}.{part}": tensor for part, tensor in parts.items()}
    save_tensors(folder / "model.safetensors", exact)
    config = read_json(folder / "config.json") | ({"quantization_config": settings} if settings else {})
    return save_model(folder.with_name(f"{folder.name}-quantized"), config, packed | (more or {}))


def projections(encoder):
    return lambda module: encoder if module.endswith(("_proj", ".w1", ".w2", ".w3")) else None


def over_blocks(function, weights, rows, columns):
    """Such as np.maximum. The last blocks may be short."""
    n, k = weights.shape
    return function.reduceat(function.reduceat(weights, range(0, n, rows or n)), range(0, k, columns or k), 1)


def fp8(weights, rows=None, columns=None, name="weight_scale", shape=lambda n, k: (n, k)):
    n, k = weights.shape
    scales = over_blocks(np.maximum, np.abs(weights), rows, columns) / np.float32(448)
    each = scales.repeat(rows or n, 0).repeat(columns or k, 1)[:n, :k]
    codes = (weights / each).astype(E4M3)
    return {"weight": codes, name: scales.reshape(shape(*scales.shape))}, codes.astype("f4") * each


fp8_blocks = functools.partial(fp8, rows=128, columns=128, name="weight_scale_inv")
fp8_whole = functools.partial(fp8, shape=lambda *_: ())


def _e2m1(weights, scales):
    levels = (weights / scales).clip(-6, 6).astype(ml_dtypes.float4_e2m1fn)
    codes = levels.view("u1")
    return codes[..., 0::2] | codes[..., 1::2] << 4, levels.astype("f4") * scales


def modelopt_nvfp4(weights):
    overall = np.abs(weights).max() / np.float32(2688)
    scales = (over_blocks(np.maximum, np.abs(weights), 1, 16) / 6 / overall).astype(E4M3)
    codes, exact = _e2m1(weights, scales.astype("f4").repeat(16, 1) * overall)
    parts = {"weight": codes, "weight_scale": scales, "weight_scale_2": np.array(overall)}
    return parts | {"input_scale": np.array(0.3, "f4")}, exact


def _mxfp4_stack(weights):
    blocks = weights.reshape(*weights.shape[:-1], -1, 32)
    exponents = np.ceil(np.log2(np.abs(blocks).max(-1) / 6))
    codes, exact = _e2m1(blocks, np.exp2(exponents)[..., None])
    return {"blocks": codes, "scales": (exponents + 127).astype("u1")}, exact.reshape(weights.shape)


def mxfp4_experts(folder):
    """The tensors of a gpt-oss with packed experts. `folder` gets the weights that those hold."""
    exact, packed = load_tensors(folder), load_tensors(folder)
    for name in [name for name in exact if name.endswith("_proj")]:
        parts, weights = _mxfp4_stack(packed.pop(name).swapaxes(1, 2))
        exact[name] = weights.swapaxes(1, 2)
        packed |= {f"{name}_{part}": tensor for part, tensor in parts.items()}
    save_tensors(folder / "model.safetensors", exact)
    return packed


def gptq8(weights):
    scales = (over_blocks(np.maximum, np.abs(weights), 1, 64) / 127).astype("f2")
    each = scales.astype("f4").repeat(64, 1)
    levels = np.rint(weights / each).clip(-128, 127)
    zeros = np.full(scales.T.shape, 127, "u1").view("i4")
    return {"qweight": (levels + 128).astype("u1").view("i4").T, "qzeros": zeros, "scales": scales.T}, levels * each


def nf4(weights, nested=False, storage="u1"):
    blocks = weights.reshape(-1, 64)
    absmax = np.abs(blocks).max(1)
    codes = np.abs((blocks / absmax[:, None])[..., None] - NF4).argmin(-1).astype("u1").ravel()
    state = {"quant_type": "nf4", "blocksize": 64, "dtype": "float32", "shape": weights.shape}
    parts = {"absmax": absmax, "quant_map": NF4}
    if nested:
        offset, table = absmax.mean(), np.linspace(-1, 1, 256, dtype="f4")
        outer = np.maximum.reduceat(np.abs(absmax - offset), range(0, len(absmax), 256))
        each = outer.repeat(256)[: len(absmax)]
        steps = np.rint(((absmax - offset) / each + 1) * 127.5).astype("u1")
        absmax = table[steps] * each + offset
        parts |= {"absmax": steps, "nested_absmax": outer, "nested_quant_map": table}
        state |= {"nested_blocksize": 256, "nested_dtype": "float32", "nested_offset": float(offset)}
    parts["quant_state.bitsandbytes__nf4"] = np.frombuffer(json.dumps(state).encode(), "u1")
    packed = {"weight": (codes[0::2] << 4 | codes[1::2]).view(storage)[:, None]}
    exact = (NF4[codes] * absmax.repeat(64)).reshape(weights.shape)
    return packed | {f"weight.{name}": part for name, part in parts.items()}, exact


class Preset:
    """An encoder that is the compressed-tensors package itself, with scales from the least and the greatest weights."""

    def __init__(self, name, *targets):
        self._torch, self._package = pytest.importorskip("torch"), pytest.importorskip("compressed_tensors")
        from compressed_tensors.compressors.format import infer_module_format

        self.scheme = self._package.quantization.preset_name_to_scheme(name, [*targets] or ["Linear"])
        self.scheme.format = infer_module_format(self._torch.nn.Linear, self.scheme).value

    def __call__(self, weights):
        from compressed_tensors.quantization import fake_quantize
        from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

        torch, arguments = self._torch, self.scheme.weights
        block = arguments.block_structure or (None if arguments.strategy == "tensor" else 1, arguments.group_size)
        low, high = (torch.tensor(over_blocks(function, weights, *block)) for function in (np.minimum, np.maximum))
        overall = generate_gparam(low.min(), high.max()) if arguments.strategy == "tensor_group" else None
        scales, zeros = calculate_qparams(low, high, arguments, overall)
        state = {"weight": torch.tensor(weights), "weight_scale": scales, "weight_zero_point": zeros}
        state |= {} if overall is None else {"weight_global_scale": overall}
        inputs = self.scheme.input_activations
        if inputs and inputs.dynamic is not True:
            state["input_global_scale" if inputs.dynamic else "input_scale"] = torch.tensor([0.3])
        exact = fake_quantize(state["weight"], scales, zeros, arguments, overall).numpy()
        parts = self._package.BaseCompressor.get_value_from_registry(self.scheme.format).compress(state, self.scheme)
        return {name: self._array(tensor) for name, tensor in parts.items()}, exact

    def _array(self, tensor):
        is_fp8 = tensor.dtype == self._torch.float8_e4m3fn
        return tensor.view(self._torch.uint8).numpy().view(E4M3) if is_fp8 else tensor.numpy()


def preset_settings(*presets, **others):
    from compressed_tensors.quantization import QuantizationConfig

    formats = {preset.scheme.format for preset in presets}
    groups = {f"group_{index}": preset.scheme for index, preset in enumerate(presets)}
    layout = formats.pop() if len(formats) == 1 else "mixed-precision"
    config = QuantizationConfig(config_groups=groups, format=layout, quantization_status="compressed", **others)
    return json.loads(json.dumps(config.model_dump()))


def of_mixed_types(folder, q_scheme, k_scheme):
    """As `encoded`, with quantized ends, and with types that differ within one product. V stays dense."""
    presets = {
        "embed_tokens": Preset("W8A16", "Embedding"),
        "lm_head": Preset("FP8_DYNAMIC", "lm_head"),
        "q_proj": Preset(q_scheme, "re:.*q_proj"),
        "k_proj": Preset(k_scheme, "re:.*k_proj"),
        "gate_proj": Preset("MXFP4A16", "re:.*gate_proj"),
        "v_proj": None,
    }
    usual = Preset("W4A16")
    settings = preset_settings(usual, *filter(None, presets.values()), ignore=["re:.*v_proj"])
    return encoded(folder, settings, lambda module: presets.get(module.rpartition(".")[2], usual))
