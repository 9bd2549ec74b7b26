"""No result that the package allocates shows what its memory held before."""

import numpy as np
import pytest

import tilewright as tw
from reference import Layer
from tilewright._frameworks import framework_of


@pytest.fixture
def fill(xp, monkeypatch):
    """Sets the value that the framework's uninitialised arrays hold from then on."""

    def use(value):
        def empty(like, shape, dtype):
            count = int(np.prod(shape))
            whole = xp(np.full(count + 1, value), dtype)  # An array without elements has no bytes to convert.
            return whole[:count].reshape(shape)

        monkeypatch.setattr(framework_of(xp([0.0]), "x"), "empty", empty)

    return use


def attention_inputs(xp, rng, lengths, starts):
    q, keys, values = (xp(rng.normal(size=shape), "float16") for shape in [(6, 2, 64), (2, 4, 1, 64), (2, 4, 1, 64)])
    return [q, keys, values, *(xp(array, "int32") for array in ([[0], [1]], lengths, starts))]


@pytest.mark.parametrize("starts", [[1, 3, 4], [0, 0, 0], [9, 9, 9]])
def test_attention_gives_zeros_in_the_rows_of_no_sequence(xp, rng, fill, starts):
    fill(7)
    inputs, owned = attention_inputs(xp, rng, [4, 3], starts), np.isin(np.arange(6), range(starts[0], starts[-1]))
    results = [*tw.paged_attention(*inputs, return_lse=True), tw.paged_attention(*inputs, dtype="float32")]
    if xp.name != "jax":
        out, lse = tw.paged_attention(*inputs, return_lse=True, out=xp(np.full((6, 2, 64), 5), "float16"))
        assert (xp.values(out)[~owned] == 5).all()
        results.append(lse)
    for values in map(xp.values, results):
        assert not values[~owned].any() and values.reshape(6, -1)[owned].any(1).all()


def test_every_other_result_is_written_whole(xp, rng, fill):
    x, bias = xp(rng.normal(size=(3, 70)), "float32"), xp(rng.normal(size=70), "float32")
    spoilt, weight = xp(np.full((3, 70), np.nan), "float32"), Layer(rng, 13, 70, 32).weight(xp.device)
    indices, dropout = xp([-1, 3, 2**31 - 1, 0], "int32"), {"dropout": 0.5, "seed": 1}
    calls = [
        lambda: [tw.gather(x, indices), tw.gather(x[:0], indices), tw.copy(x), tw.argmax(spoilt)],
        lambda: tw.linear(x, weight, return_mask=True),
        lambda: tw.linear(x, weight, return_mask=True, bit_mask=True, alpha=0, **dropout),
        lambda: tw.epilogue(x, return_mask=True, bit_mask=True),
        lambda: tw.epilogue(x, gated=True, return_mask=True, **dropout),
        lambda: tw.epilogue_backward(x[:, :35], x, bias, "relu", gated=True, **dropout),
        lambda: tw.epilogue_backward(x[:0], bias=bias),
        lambda: tw.epilogue_backward(x[None][:0], bias=bias[:3], bias_per="row"),
        lambda: tw.quantize_rows(spoilt),
        lambda: tw.quantize_rows(x, scales=0.1),
        lambda: tw.rms_norm(x, return_sum=True),
    ]
    for call in calls:
        results = []
        for value in (0, 1):
            fill(value)
            results.append([xp.values(array) for array in call()])
        for first, second in zip(*results, strict=True):
            np.testing.assert_array_equal(first, second)
