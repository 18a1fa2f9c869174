"""A background holds all real clutter, and none of the gas."""

import functools

import numpy as np
import pytest
import xarray as xr
from helpers import GRID, ragged
from plumes import amounts_of, clutter, mass_of, noise_of, ours, places, plume, seen_through, share_found
from scipy.io import loadmat

import spdflow as spd


@pytest.fixture(scope="module")
def coast(data):
    """Water with 1.5% of land, in which the first 20 spectra are two fifths target. Also the target."""
    scene, rng = loadmat(data / "hyperspectral/abu-beach-2.mat"), np.random.default_rng(1)
    rest = scene["data"][scene["map"] == 0].astype(float)
    by_brightness = rest[np.argsort(rest[:, 40:].mean(axis=1))]
    spectra = np.concatenate(
        [rng.choice(by_brightness[:4500], 3940, replace=False), rng.choice(by_brightness[-3000:], 60)]
    )
    target = scene["data"][scene["map"] > 0].mean(axis=0)
    spectra[:20] += 0.4 * (target - spectra[:20])
    return spectra, target


@pytest.mark.parametrize("method", ["matched-filter", "ace"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_an_island_stays_in_the_background_and_fill_does_not(coast, method, is_stored):
    spectra, target = coast
    spoiled = np.tile(spectra[100], (12, 1))
    spoiled[:3], spoiled[3:6, 7], spoiled[6:9, 50:70], spoiled[9:, 9] = -9999, -9999, 65535, 3e38
    cube = np.concatenate([spectra, spoiled])
    scores = spd.detect(cube, method, signature=target, background=spd.shrinkage(cube) if is_stored else None).values
    assert np.count_nonzero(np.argsort(-scores[:4000])[:20] < 20) >= 18
    assert not scores[4000:].any()
    np.testing.assert_allclose(scores[:4000], spd.detect(spectra, method, signature=target), atol=1e-3)


@pytest.mark.parametrize("options", [{}, {"per": "x"}, {"window": 9, "guard": 1}], ids=str)
@pytest.mark.parametrize("method", ["rx", "matched-filter"])
def test_what_the_background_mask_leaves_out_is_scored_and_moves_nothing_else(options, method):
    cube = spd.simulate.spectra((60, 20), 12).astype(float).compute()
    signature = None if method == "rx" else spd.simulate.materials(12)["signature"]
    allowed = np.ones((60, 20), bool)
    allowed[20:24, 5:8] = False
    detect = functools.partial(spd.detect, method=method, signature=signature, intensity=0.05, **options)
    found = detect(cube, background_mask=allowed).values
    assert np.isfinite(found).all()
    np.testing.assert_allclose(found[allowed], detect(cube, mask=allowed).values[allowed])
    assert not np.allclose(found, detect(cube))


@functools.cache
def pushbroom(stripes):
    gains = 1 + stripes * np.random.default_rng(0).normal(size=(64, 100))
    return spd.simulate.spectra((150, 64), share=0).values * gains, spd.simulate.plume((1, 1))["gas"].values


@pytest.mark.parametrize("stripes", [0, 0.02])
@pytest.mark.parametrize(("along", "across"), [(15, 2), (25, 1), (50, 3)])
def test_a_plume_along_short_columns_keeps_its_mass(stripes, along, across):
    cube, k = pushbroom(stripes)
    amount = 5000 * plume((150, 64), 75, 20, along, across)
    found = ours(seen_through(cube, k, amount), k, per="x")
    assert found[amount > 50].sum() == pytest.approx(amount.sum(), rel=0.1)


def test_columns_of_water_do_not_drown_the_plume(rng):
    cube, k = pushbroom(0)
    amount = 5000 * plume((150, 64), 75, 20, 8, 3)
    seen = seen_through(cube, k, amount)
    seen[:, 50:] = 0.05 * seen[:, 50:] + 0.004 * rng.normal(size=(150, 14, 100))
    first = spd.detections(amounts_of(seen, k, per="x")).iloc[0]
    assert amount[first["row"], first["column"]] > 2500


@pytest.mark.parametrize("edit", [lambda a: a.clip(0), lambda a: a.where(a["y"] != 75)], ids=["clipped", "a lost line"])
def test_an_edited_map_keeps_its_plume_whole(edit):
    cube, k = pushbroom(0)
    amounts = amounts_of(seen_through(cube, k, 5000 * plume((150, 64), 75, 20, 8, 3)), k).compute()
    found, expected = spd.detections(edit(amounts)), spd.detections(amounts)
    assert found["amount"][0] == pytest.approx(expected["amount"][0], rel=0.1)
    assert found.attrs["threshold"] == pytest.approx(expected.attrs["threshold"], rel=0.1)


def test_spectra_at_a_ceiling_do_no_harm(rng):
    cube, target = spd.simulate.spectra((60, 70), 60).values, spd.simulate.materials(60)["signature"].values
    is_clipped = rng.random((60, 70)) < 0.01
    bright = cube[is_clipped]
    cube[is_clipped] = np.minimum(bright / np.median(bright, axis=1, keepdims=True), 1)
    found, masked = (spd.detect(cube, "ace", signature=target, mask=mask) for mask in (None, ~is_clipped))
    np.testing.assert_allclose(found, masked.fillna(0), atol=1e-4)


def test_refusals():
    cube, k = pushbroom(0)
    with pytest.raises(spd.SpdflowError, match="transmittance"):
        ours(cube, np.exp(1000 * k))
    with pytest.raises(spd.SpdflowError, match="background_mask leaves no"):
        ours(cube, k, background_mask=np.zeros((150, 64)))


def test_a_bad_column_is_a_stripe_and_no_plume():
    cube, k = pushbroom(0.02)
    amount = np.zeros((150, 64))
    amount[:, 30] = 8000
    assert abs(ours(seen_through(cube, k, amount), k, per="x")[:, 30].mean()) < 400


def test_a_column_that_the_user_masks_whole_takes_the_scenes_background():
    cube, k = pushbroom(0)
    amount = np.zeros((150, 64))
    amount[:, 28:33] = 3000
    found = ours(seen_through(cube, k, amount), k, per="x", background_mask=amount == 0)
    assert found[:, 30].mean() == pytest.approx(3000, rel=0.1)


@pytest.mark.parametrize("per", [None, "x"])
def test_chunks_and_the_sign_of_k_do_not_change_an_amount(rng, per):
    scene = spd.simulate.plume((120, 40), 60)
    detect = functools.partial(spd.detect, method="matched-filter", absorption=True, per=per)
    chunked = scene["radiance"].chunk(dict(zip("yx", ragged(rng, (120, 40)), strict=True)))
    expected = detect(scene["radiance"], signature=scene["gas"])
    np.testing.assert_allclose(detect(chunked, signature=-scene["gas"]), expected, atol=0.1)


def test_a_large_scene_is_searched_in_cells(monkeypatch):
    monkeypatch.setattr("spdflow.analysis.spectra.plumes._MOST_CELLS", 2500)
    cube, k = pushbroom(0.02)
    amount = 5000 * plume((150, 64), 75, 20, 15, 2)
    assert ours(seen_through(cube, k, amount), k, per="x")[amount > 50].sum() == pytest.approx(amount.sum(), rel=0.1)


def test_per_is_refused_on_a_swath_that_was_put_on_a_map(data):
    path = next(data.glob("hyperspectral/sensors/EMIT*"))
    cube = spd.simulate.spectra((40, 60), 8).assign_attrs(crs="EPSG:32633", transform=list(GRID)[:6])
    y, x = np.indices((40, 60))
    turned = cube.where(xr.DataArray(abs(x - 15 - y / 2) < 12, dims=("y", "x")))
    for scene in spd.open(path), turned:
        with pytest.raises(spd.SpdflowError, match="no longer one detector"):
            spd.detect(scene, per="x")
    assert spd.detect(cube, per="x").notnull().all()


# mag1c 1.2.0 finds these shares at its best, by `python benchmarks/plumes.py weak`.
@pytest.mark.parametrize(
    ("name", "peer"), [("Indian Pines", 0.25), ("HYDICE", 0.49), ("airport", 0.5), ("urban", 0.72)]
)
@pytest.mark.parametrize("per", [None, "x"])
def test_weak_plumes_on_real_clutter(data, name, peer, per):
    cube, k = clutter(data)[name]
    shapes = [plume(cube.shape[:2], *at, along=6, across=4) for at in places(cube)]
    scenes = (seen_through(cube, k, 4 * noise_of(cube, k) * shape) for shape in shapes)
    assert np.mean([share_found(ours(s, k, per=per), shape) for s, shape in zip(scenes, shapes, strict=True)]) > peer


@pytest.mark.parametrize("name", ["Indian Pines", "HYDICE", "airport", "urban"])
def test_a_plume_on_real_clutter_has_its_mass_and_leaves_the_threshold(data, name):
    cube, k = clutter(data)[name]
    amount = 10 * noise_of(cube, k) * plume(cube.shape[:2], len(cube) / 2, 50, along=len(cube) / 6, across=2)
    assert mass_of(functools.partial(ours, per="x"), cube, k, amount) == pytest.approx(1, abs=0.2)
    clear, seen = (spd.detections(amounts_of(scene, k)) for scene in (cube, seen_through(cube, k, amount)))
    assert seen.attrs["threshold"] == pytest.approx(clear.attrs["threshold"], rel=0.15)
    assert seen["amount"][0] == pytest.approx(amount.sum(), rel=0.3)
