import dask.array as da
import numpy as np
import oracles
import pytest
from helpers import assert_identical, matrices, seeds
from hypothesis import given
from hypothesis import strategies as st

import spdflow as spd


@given(seeds, st.integers(1, 12), st.booleans(), st.lists(st.integers(1, 3), max_size=5))
def test_packing_round_trips(seed, n, is_complex, shape):
    original = oracles.conditioned(np.random.default_rng(seed), shape, n, 10, is_complex)
    assert np.array_equal(matrices(spd.from_matrices(original)), original)


def test_elements_are_the_upper_triangle_by_rows():
    field = spd.from_matrices(np.array([[1, 2, 3], [2, 4, 5], [3, 5, 6]]))
    assert field["element"].values.tolist() == ["11", "12", "13", "22", "23", "33"]
    assert field.values.tolist() == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("given", "kept"), [("f8", "f8"), ("c16", "f8"), ("f4", "f4"), ("c8", "f4"), ("i8", "f4")])
def test_only_double_precision_stays_double(given, kept):
    assert spd.from_matrices(np.eye(2, dtype=given)).dtype == kept


def test_dask_input_stays_lazy(rng, no_compute):
    original = oracles.wishart(rng, (6, 5), 3, 5, True)
    with no_compute():
        back = spd.to_matrices(spd.from_matrices(da.from_array(original, (4, 2, 2, 1)), dims=("a", "b")))
    assert back.dims == ("a", "b", "i", "j")
    np.testing.assert_allclose(back, original)


def test_elements_in_any_order_and_position_mean_the_same(rng):
    field = spd.from_matrices(oracles.wishart(rng, (4, 5), 3, 5, True))
    shuffled = field.isel(element=rng.permutation(9)).transpose("element", ...)
    assert_identical(spd.to_matrices(shuffled), spd.to_matrices(field))


def test_a_nan_below_the_diagonal_is_not_lost():
    assert np.isnan(spd.from_matrices([[1, 0], [np.nan, 1]])).any()


@pytest.mark.parametrize("scale", [1e-9, 1, 1e6])
@pytest.mark.parametrize(("matrix", "word"), [([[1, 0.5], [0.4, 1]], "symmetric"), ([[2, 1j], [1j, 2]], "Hermitian")])
def test_asymmetry_is_refused_in_any_unit(matrix, word, scale):
    with pytest.raises(spd.SpdflowError, match=f"not {word}"):
        spd.from_matrices(np.array(matrix) * scale)
    with pytest.raises(spd.SpdflowError, match=f"not {word}"):
        spd.from_matrices(da.from_array(np.array(matrix) * scale)).compute()


@pytest.mark.parametrize(
    ("array", "options", "cause"),
    [
        (np.ones((4, 2, 3)), {}, "square"),
        (np.ones((4, 2, 2)), {"dims": ("y", "x")}, "1 distinct names"),
        (np.ones((4, 2, 2)), {"kind": "diffusion"}, "real 3×3"),
        (np.ones((4, 2, 2)), {"chunks": 0}, "chunks"),
        ("scene.zarr", {}, "spdflow.open"),
    ],
)
def test_refusals(array, options, cause):
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.from_matrices(array, **options)
