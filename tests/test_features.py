import numpy as np
import oracles
import pytest

import spdflow as spd


def test_tensor_features_against_numpy(rng, no_compute):
    samples = oracles.wishart(rng, (5, 9), 3, 4) * 1e-3
    with no_compute():
        maps = spd.features(spd.from_matrices(samples, chunks=4, kind="diffusion"))
    values, vectors = np.linalg.eigh(samples)
    fa = np.sqrt(0.5 * ((values - np.roll(values, 1, -1)) ** 2).sum(-1) / (values**2).sum(-1))
    expected = {"fa": fa, "md": values.mean(-1), "ad": values[..., 2], "rd": values[..., :2].mean(-1)}
    for name, value in (expected | {"color": np.abs(vectors[..., 2]) * fa[..., None]}).items():
        np.testing.assert_allclose(maps[name], value, rtol=1e-9)
    np.testing.assert_allclose(np.abs((maps["direction"].values * vectors[..., 2]).sum(-1)), 1)


@pytest.mark.parametrize("n", [3, 4])
def test_radar_features_against_numpy_in_either_basis(rng, n):
    samples = oracles.wishart(rng, (5, 9), n, 5, True)
    values, vectors = np.linalg.eigh(samples)
    shares = values / values.sum(-1, keepdims=True)
    expected = {
        "entropy": -(shares * np.log(shares)).sum(-1) / np.log(n),
        "anisotropy": (values[..., -2] - values[..., -3]) / (values[..., -2] + values[..., -3]),
        "alpha": (shares * np.degrees(np.arccos(np.abs(vectors[..., 0, :])))).sum(-1),
        "span": values.sum(-1),
        "pauli": np.einsum("...ii->...i", samples).real[..., [1, 2, 0]],
    }
    field = spd.from_matrices(samples, kind="radar-coherency")
    for maps in spd.features(field), spd.features(spd.convert(field, f"C{n}")):
        for name, value in expected.items():
            np.testing.assert_allclose(maps[name], value, rtol=1e-8)


@pytest.mark.parametrize(("vector", "alpha"), [([1, 0, 1], 0), ([1, 0, 0], 45), ([1, 0, -1], 90)])
def test_a_plate_a_dipole_and_a_dihedral(vector, alpha):
    maps = spd.features(spd.from_matrices(np.outer(vector, vector).astype(complex), kind="radar-covariance"))
    assert float(maps["alpha"]) == pytest.approx(alpha, abs=1e-5)
    assert float(maps["entropy"]) == pytest.approx(0, abs=1e-12)


def test_missing_is_nan_and_a_negative_eigenvalue_counts_as_zero():
    maps = spd.features(np.stack([np.zeros((3, 3)), np.diag([1.0, -1, -1]), np.eye(3), np.eye(3)]), mask=[1, 1, 1, 0])
    np.testing.assert_allclose(maps["fa"], [np.nan, 1, 0, np.nan])


def test_other_sizes_are_refused():
    with pytest.raises(spd.SpdflowError, match="real 5×5"):
        spd.features(np.eye(5))
