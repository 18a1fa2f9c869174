import numpy as np
import oracles
import pytest
import xarray as xr
from helpers import matrices, seeds
from hypothesis import given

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
    whole = oracles.wishart(rng, (5, 9), n, 5, True)
    samples = whole[..., :3, :3]  # The fourth of Pauli's channels is HV − VH.
    values, vectors = np.linalg.eigh(samples)
    shares = values / values.sum(-1, keepdims=True)
    expected = {
        "entropy": -(shares * np.log(shares)).sum(-1) / np.log(3),
        "anisotropy": (values[..., -2] - values[..., -3]) / (values[..., -2] + values[..., -3]),
        "alpha": (shares * np.degrees(np.arccos(np.abs(vectors[..., 0, :])))).sum(-1),
        "span": values.sum(-1),
        "pauli": np.einsum("...ii->...i", samples).real[..., [1, 2, 0]],
        "eigenvalues": values[..., ::-1],
        "dop": np.sqrt(1 - 27 * np.linalg.det(samples).real / values.sum(-1) ** 3),
        "rvi": 4 * shares[..., 0],
    }
    field = spd.from_matrices(whole, kind="radar-coherency")
    np.testing.assert_allclose(matrices(spd.convert(spd.convert(field, f"C{n}"), "T3")), samples, atol=1e-12)
    for basis in f"T{n}", f"C{n}", "C3":
        maps = spd.features(spd.convert(field, basis), list(expected))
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


def test_mode_and_westins_measures_against_dipy(rng):
    from dipy.reconst import dti

    samples = oracles.wishart(rng, (40,), 3, 4)
    maps, values = spd.features(samples, ["Mode", "westin"]), np.linalg.eigvalsh(samples)[:, ::-1]
    assert list(maps) == ["mode", "westin"]
    np.testing.assert_allclose(maps["mode"], dti.mode(samples), atol=1e-9)
    np.testing.assert_allclose(maps["westin"].T, [f(values) for f in (dti.linearity, dti.planarity, dti.sphericity)])


def rank_one(vectors):
    vectors = np.stack(np.broadcast_arrays(*vectors), axis=-1)
    return vectors[..., None] * vectors[..., None, :].conj() / (abs(vectors) ** 2).sum(-1)[..., None, None]


@pytest.mark.parametrize("is_surface", [True, False])
@pytest.mark.parametrize("model", ["freeman", "yamaguchi"])
def test_known_parts_come_back(rng, model, is_surface):
    """Each model takes its weaker mechanism to be a pure plate or dihedral."""
    strong, weak, volume, helix = rng.uniform([2, 0, 0, 0], [4, 1, 2, 0.5], (200, 4)).T
    volume[:20], weak[10:30], helix = 0, 0, helix * (model == "yamaguchi")
    ratio = rng.uniform(0.9, 1.1, 200) * np.exp(0.3j * rng.normal(size=200)) * (1 if is_surface else -1)
    parts = [
        (strong, rank_one([ratio, 0, 1])),
        (weak, rank_one([-1 if is_surface else 1, 0, 1])),
        (volume, np.array([[3, 0, 1], [0, 2, 0], [1, 0, 3]]) / 8),
        (helix, rank_one([1, np.sqrt(2) * 1j, -1])),
    ]
    field = spd.from_matrices(sum(p[:, None, None] * m for p, m in parts).astype("c8"), kind="radar-covariance")
    if model == "yamaguchi":  # Turned about the line of sight.
        c, s = np.cos(angle := rng.uniform(-1.5, 1.5, 200)), np.sin(angle)
        turn = np.moveaxis([[1 + 0 * c, 0 * c, 0 * c], [0 * c, c, s], [0 * c, -s, c]], -1, 0)
        turned = turn @ matrices(spd.convert(field, "T3")) @ turn.swapaxes(1, 2)
        field = spd.from_matrices(turned.astype("c8"), kind="radar-coherency")
    expected = [*([strong, weak] if is_surface else [weak, strong]), volume, helix][: 3 + (model == "yamaguchi")]
    np.testing.assert_allclose(spd.features(field, model).to_dataarray(), expected, atol=1e-3)


@pytest.mark.parametrize("lean", [1, -1])
def test_leaning_dipoles_are_all_volume(lean):
    cloud = np.array([[8, 0, 2], [0, 4, 0], [2, 0, 3]])[::lean, ::lean] / 15
    maps = spd.features(spd.from_matrices(cloud, kind="radar-covariance"), "yamaguchi")
    np.testing.assert_allclose(maps.to_dataarray(), [0, 0, 1, 0], atol=1e-9)


@given(seeds)
def test_powers_are_never_negative_and_add_up_to_the_span(seed):
    rng = np.random.default_rng(seed)
    samples = oracles.wishart(rng, (300,), 3, int(rng.integers(1, 5)), True) * 10.0 ** rng.integers(-9, 9)
    samples -= np.eye(3) * np.einsum("kii->k", samples)[:, None, None] * rng.choice([0, 0.1])
    field = spd.from_matrices(samples, kind="radar-coherency")
    for model in "freeman", "yamaguchi":
        powers = spd.features(field, model).to_dataarray().values
        assert powers.min() >= 0
        np.testing.assert_allclose(powers.sum(axis=0), np.einsum("kii->k", samples).real)


def test_dual_pol_indices_are_measured_from_the_right_channel(rng):
    samples = oracles.wishart(rng, (30, 30), 2, 9, True) * np.outer([1, 0.3], [1, 0.3])
    span, largest = np.einsum("...ii", samples).real, np.linalg.eigvalsh(samples)[..., 1]
    dop = np.sqrt(1 - 4 * np.linalg.det(samples).real / span**2)
    expected = {"dop": dop, "dprvi": 1 - dop * largest / span, "rvi": 4 * samples[..., 1, 1].real / span}
    expected["alpha"] = spd.features(spd.from_matrices(samples))["alpha"].values
    swapped = spd.from_matrices(samples[..., ::-1, ::-1])
    for field in spd.from_matrices(samples), swapped, swapped[:3, :3].assign_attrs(channels="VH VV"):
        for name, found in spd.features(field, list(expected)).items():
            np.testing.assert_allclose(found, expected[name][: len(found), : len(found)])
    named = spd.from_matrices(samples).assign_attrs(channels="VV VH")
    assert spd.distance(named, swapped.assign_attrs(channels="VH VV")).max() < 1e-6


@pytest.mark.parametrize(("channels", "plate"), [("RH RV", [1, -1j]), ("LH LV", [1, 1j]), ("HH VV", [1, 1])])
def test_compact_pol_tells_a_trihedral_from_a_dihedral(channels, plate):
    for vector, alpha in (plate, 0), (np.multiply(plate, [1, -1]), 90):
        cube = xr.DataArray(np.array([[vector]], complex), {"band": channels.split()}, ("y", "x", "band"))
        for ordered in cube, cube[..., ::-1]:
            assert float(spd.features(spd.multilook(ordered, 1)[0, 0])["alpha"]) == pytest.approx(alpha, abs=1e-4)
    with pytest.raises(spd.SpdflowError, match="dprvi cannot"):
        spd.features(spd.multilook(cube, 1), "dprvi")


def test_real_files_agree_whatever_their_form(data):
    alphas = [
        spd.features(spd.open(data / f"polsar/snap_sentinel1/slc.{end}"))["alpha"] for end in ("dim", "tif", "nc")
    ]
    assert [round(float(alpha.mean())) for alpha in alphas] == [20] * 3
    samples = data / "polsar/polsartools_samples"
    compact = spd.features(spd.open(samples / "compact_pol/C2_RHV", kind="radar-compact-right"))["alpha"].values
    assert (
        np.corrcoef(compact.ravel(), spd.features(spd.open(samples / "full_pol/T3"))["alpha"].values.ravel())[0, 1]
        > 0.8
    )
    quad = spd.open(data / "polsar/nisar/gcov_quad.h5")
    diagonal = spd.convert(quad, "C3").sel(element=["11", "33"])
    np.testing.assert_allclose(diagonal, spd.open(data / "polsar/nisar/gcov_sym_diag.h5")[..., ::2], rtol=1e-3)
