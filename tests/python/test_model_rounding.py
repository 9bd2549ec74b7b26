"""The arithmetic of GPTQ, against least squares in FP64, with NumPy and with CuPy."""

import ctypes
import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

import tilewright as tw
from models import twm
from reference import error

columns, gptq, grids, moments, refining = (
    getattr(twm._quantize, name) for name in ("columns", "gptq", "grids", "moments", "refining")
)
N, K, TOKENS = 24, 160, 400
LAYOUT = grids.Layout(32, False, "bfloat16")


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def arrays(request):
    if request.param != "cpu":
        pytest.importorskip("cupy")
    own = twm._arrays.Arrays(request.param)
    with own.in_use():
        yield own


@pytest.fixture
def x(rng):
    x = rng.normal(size=(TOKENS, K)) @ rng.normal(size=(K, K)) * rng.lognormal(sigma=0.5, size=K)
    x[:, 7] = 0
    return x


def problem_of(arrays, matrix, x, original=None, shortfall=None):
    own = moments.Moments(arrays, arrays.floats(matrix), "matrix")
    for rows in (slice(100), slice(100, None)):
        given = x, x if original is None else original, shortfall
        own.add(*(None if array is None else arrays.floats(array[rows]) for array in given))
    return own.problem()


def damping(x):
    squares = np.square(x).sum(0)
    return np.diag(np.maximum(squares, 0.1 * np.sort(squares)[K // 2]) * (0.05 + 0.5 * K / TOKENS))


def rounding_second(x):
    return x.T @ x + damping(x) + 1.5 * np.sort(np.square(x).sum(0))[K // 2] * np.eye(K)


def dequantized(packed, compute=None):
    return tw.Weight(
        packed.base, ortho=packed.ortho and tuple(map(np.asarray, packed.ortho, ("i4", "i4", "f4")))
    ).dequantize(compute)


@pytest.mark.parametrize("has_shortfall", [False, True])
def test_the_weights_aim_at_the_original_outputs(arrays, rng, x, has_shortfall):
    matrix, original = rng.normal(size=(N, K)), x + rng.normal(size=x.shape)
    shortfall = 10 * rng.normal(size=(TOKENS, N)) if has_shortfall else None
    got = arrays.host(problem_of(arrays, matrix, x, original, shortfall).weights)
    lack = (original - x) @ matrix.T + (shortfall if has_shortfall else 0)
    ridge = np.vstack([x, np.sqrt(moments._AIM_DAMPING * damping(x))]), np.vstack([lack, np.zeros((K, N))])
    assert error(got - matrix.T, np.linalg.lstsq(*ridge)[0]) < 1e-3


@pytest.mark.parametrize("outliers", [False, True])
def test_gptq_is_the_sequence_of_least_squares_updates(arrays, rng, x, monkeypatch, outliers):
    monkeypatch.setattr(gptq, "refine", lambda *_: None)
    matrix, count = rng.normal(size=(N, K)).astype("f4"), 80
    problems = [problem_of(arrays, matrix, own) for own in (x[:, ::-1], x)]  # The second must not see the first.
    arguments = arrays, problems, LAYOUT, [gptq.Piece(N, count)], outliers, "matrix"
    _, (got,) = gptq.round_matrices(*arguments)
    assert 0.8 * count <= len(got.ortho[1]) <= count
    monkeypatch.setattr(gptq._Stream, "trim", lambda *_: None)  # The later columns have counted on what it drops.
    _, (got,) = gptq.round_matrices(*arguments)

    corrected = np.zeros(matrix.shape, bool)
    corrected[np.repeat(np.arange(N), np.diff(got.ortho[0])), got.ortho[1]] = True
    zeros = got.base.zeros.view("u4")[np.arange(N) // 8] >> (4 * (np.arange(N) % 8))[:, None] & 15
    weights, inverse = matrix.astype("f8"), np.linalg.inv(rounding_second(x))
    for j in np.argsort(-np.square(x).sum(0)):
        scale, zero = got.base.scales[:, j // 32].astype("f8"), zeros[:, j // 32]
        rounded = np.clip(np.rint(weights[:, j] / scale), -zero, 15 - zero) * scale
        weights -= np.outer(np.where(corrected[:, j], 0, weights[:, j] - rounded) / inverse[j, j], inverse[j])
        inverse -= np.outer(inverse[:, j], inverse[j]) / inverse[j, j]
    # A near tie may go the other way in FP32, and the rest of its row changes with it.
    assert (np.abs(dequantized(got) - weights).max(1) < 0.02).sum() >= N - 3


@pytest.mark.parametrize("size", [32, -1])
def test_refining_lowers_every_rows_cost(arrays, rng, x, monkeypatch, size):
    matrix, second, costs = rng.normal(size=(N, K)).astype("f4"), rounding_second(x), []
    for refine in (lambda *_: None, gptq.refine):
        monkeypatch.setattr(gptq, "refine", refine)
        problems, layout = [problem_of(arrays, matrix, x)], LAYOUT._replace(group_size=size)
        ((got,),) = gptq.round_matrices(arrays, problems, layout, [gptq.Piece(N, 40)], False, "matrix")
        costs.append((((errors := dequantized(got) - matrix) @ second) * errors).sum(1))
        assert len(got.ortho[1]) <= 40
    assert (costs[1] < 1.001 * costs[0]).all() and costs[1].sum() < 0.99 * costs[0].sum()


def test_attention_sinks_do_not_spoil_the_other_tokens(arrays, rng, monkeypatch):
    """Every 50th token is one and the same: massive in three columns, and a few percent off in each."""
    matrix, original = rng.normal(size=(N, K)), rng.normal(size=(TOKENS, K))
    x, ordinary = original + 0.05 * rng.normal(size=original.shape), np.arange(TOKENS) % 50 > 0
    original[~ordinary] = 5 * rng.normal(size=K) + 1e4 * (np.arange(K) < 3)
    x[~ordinary] = original[0] * (1 + rng.choice([-0.03, 0.03], K))
    errors = []
    for loudest in (moments._LOUDEST_TOKEN, 1e6):
        monkeypatch.setattr(moments, "_LOUDEST_TOKEN", loudest)
        problems = [problem_of(arrays, matrix, x, original)]
        ((got,),) = gptq.round_matrices(arrays, problems, LAYOUT, [gptq.Piece(N)], False, "matrix")
        errors.append(
            [error(x[rows] @ dequantized(got).T, original[rows] @ matrix.T) for rows in (ordinary, ~ordinary)]
        )
    (others, sinks), (untempered, _) = errors
    assert others < 0.13 < untempered / 2 and sinks < 0.08


def test_only_very_loud_tokens_count_less(arrays):
    tokens = np.array([[3, 4], [0, 5], [5, 0], [0, 0], [0, 80], [600, 800], [4, 3]], "f4")
    assert np.allclose(arrays.host(moments.column_squares(arrays, arrays.floats(tokens))), [50 + 48**2, 6450 + 64**2])
    tokens[:3] = 0  # The median says nothing.
    assert np.allclose(arrays.host(moments.column_squares(arrays, arrays.floats(tokens))), np.square(tokens).sum(0))


def test_text_unlike_the_calibration_loses_little(arrays, rng):
    """The calibration text spans a quarter of the directions, and the other text all of them evenly."""
    matrix, x = rng.normal(size=(N, K)), rng.normal(size=(20 * TOKENS, K // 4)) @ rng.normal(size=(K // 4, K))
    errors = []
    for own in (moments.Moments(arrays, arrays.floats(matrix), "matrix").problem(), problem_of(arrays, matrix, x)):
        ((got,),) = gptq.round_matrices(arrays, [own], LAYOUT, [gptq.Piece(N)], False, "matrix")
        errors.append(dequantized(got) - matrix)
    nearest, ours = errors
    assert np.square(x @ ours.T).sum() < 0.4 * np.square(x @ nearest.T).sum()
    assert np.square(ours).sum() < 1.35 * np.square(nearest).sum()


@pytest.mark.parametrize(("count", "outliers"), [(0, False), (200, False), (200, True)])
@pytest.mark.parametrize(
    "layout", [LAYOUT, grids.Layout(16, True, "float16"), grids.Layout(-1, False, "float16")], ids=str
)
def test_refining_for_a8_knows_what_the_library_multiplies(arrays, rng, x, monkeypatch, layout, count, outliers):
    def refine(arrays, rounded, errors, *rest):
        refining.refine(arrays, rounded, errors, *rest)
        believed.extend(arrays.host(errors))

    monkeypatch.setattr(gptq, "refine", refine)
    matrices, believed = rng.standard_t(3, size=(2, N, K)).astype("f4"), []
    matrices[:, 3], matrices[:, 5, 9] = 0, 300
    problems, pieces = [problem_of(arrays, matrix, x) for matrix in matrices], [gptq.Piece(N, count)]
    rounded = gptq.round_matrices(arrays, problems, layout._replace(for_a8=True), pieces, outliers, "matrix")
    for matrix, (got,), errors in zip(matrices, rounded, believed, strict=True):
        # `believed` lacks the first rounding of the entries to 16 bits.
        slack = 1e-4 + np.abs(dequantized(got) - tw.Weight(got.base).dequantize()).max(1, keepdims=True) / 250
        assert (np.abs(matrix - dequantized(got, "a8") - errors.T) <= slack).all()


@pytest.mark.parametrize("count", [0, 2000])
def test_refining_for_a8_lowers_its_cost(arrays, rng, x, count):
    """In each row, a few large weights that hardly matter leave the other groups few INT8 steps."""
    matrix, costs = rng.normal(size=(256, K)).astype("f4"), {}
    matrix[:, :16] *= 4
    x[:, :16] /= 100
    for for_a8 in (False, True):
        problems, layout = [problem_of(arrays, matrix, x)], LAYOUT._replace(for_a8=for_a8)
        ((got,),) = gptq.round_matrices(arrays, problems, layout, [gptq.Piece(256, count)], False, "matrix")
        for mode in (None, "a8"):
            costs[for_a8, mode] = (((errors := dequantized(got, mode) - matrix) @ rounding_second(x)) * errors).sum()
    assert costs[True, "a8"] < 0.993 * costs[False, "a8"]
    assert costs[True, None] < 1.03 * costs[False, None]


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_grids_are_about_as_good_as_the_librarys(arrays, rng, symmetric, dtype):
    matrix = rng.standard_t(5, size=(64, K)).astype("f4")
    matrix[3], matrix[5, :32] = 0, 1.5
    problem = moments.Moments(arrays, arrays.floats(matrix), "matrix").problem()
    ((got,),) = gptq.round_matrices(arrays, [problem], grids.Layout(32, symmetric, dtype), [gptq.Piece(64)], False, "")
    theirs = tw.quantize(matrix, 32, symmetric=symmetric, scale_dtype=dtype).dequantize()
    assert np.linalg.norm(dequantized(got) - matrix) < 1.03 * np.linalg.norm(theirs - matrix)
    assert got.base.scales.dtype == getattr(ml_dtypes, dtype, dtype) and not dequantized(got)[3].any()


def test_smoothing_follows_loud_inputs_and_not_quiet_ones(arrays):
    loudness, sizes = arrays.floats(np.array([0, 3, 10, 1000, 4000])), arrays.floats(np.ones(5))
    factors = arrays.host(twm._quantize.smoothing.balance(arrays, loudness, sizes, 0.5))
    assert factors[2] == pytest.approx(1) and factors[0] > 0.85
    assert factors[4] / factors[3] == pytest.approx(2, 1e-3)


def test_what_is_not_finite_is_named(arrays, rng, x):
    matrix, layout = rng.normal(size=(N, K)), grids.Layout(32, False, "float16")
    with pytest.raises(tw.Error, match="big cannot be rounded with float16 scales"):
        gptq.round_matrices(arrays, [problem_of(arrays, 1e8 * matrix, x)], layout, [gptq.Piece(N)], False, "big")
    x[200, 3] = np.inf
    with pytest.raises(tw.Error, match="the input of matrix is not finite"):
        problem_of(arrays, matrix, x)


def test_the_kernels_source_does_what_numpy_does(tmp_path, rng):
    """Compiled for the host, where each thread is one call."""
    if not shutil.which("c++"):
        pytest.skip("there is no compiler")
    start = "#include <math.h>\n#define __global__\nstruct Index { int x, y; } blockIdx, blockDim, threadIdx;"
    library = tmp_path / "kernel.so"
    command = ["c++", "-shared", "-fPIC", "-x", "c++", "-", "-o", library]
    subprocess.run(command, input=start + columns.KERNEL, text=True, check=True)
    kernel, shape = ctypes.CDLL(str(library)), (3, 9, 70)
    values = rng.normal(size=(3, 9, 9)) / 4, rng.normal(size=shape), rng.uniform(0.3, 1, shape)
    values += rng.integers(16, size=shape), rng.uniform(0, 0.5, shape), rng.normal(size=shape)
    given = columns.Block(*(array.astype("f4") for array in values))
    wanted = columns.round_columns(twm._arrays.Arrays("cpu"), given)
    got = given.weights, *np.zeros((2, *shape), "f4")
    block, size, thread = ((ctypes.c_int * 2).in_dll(kernel, name) for name in ("blockIdx", "blockDim", "threadIdx"))
    size[0] = 64
    for block[1], block[0], thread[0] in np.ndindex(3, 2, 64):
        kernel.round_columns(*(ctypes.c_void_p(array.ctypes.data) for array in given[:-1] + got), 9, 70)
    assert wanted.entries.any() and not wanted.entries.all()
    for ours, theirs in zip(got, wanted, strict=True):
        assert np.isclose(ours, theirs, atol=1e-4).mean() > 0.99  # But for a near tie.


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16, np.float32])
def test_stored_weights_are_widened_exactly(arrays, rng, dtype):
    stored = rng.normal(size=(K, N)).astype(dtype).T
    floats = arrays.floats(stored)
    assert floats.dtype == np.float32 and floats.flags.c_contiguous
    assert np.array_equal(arrays.host(floats), stored.astype(np.float32))
