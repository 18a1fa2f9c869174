import numpy as np
import oracles
import pytest
import rasterio
import xarray as xr
from helpers import matrices, ragged, same_bits, seeds
from hypothesis import given
from hypothesis import strategies as st

import spdflow as spd


@given(seeds, st.integers(1, 5), st.integers(1, 6))
def test_block_means_leave_out_missing_pixels_for_any_chunks(seed, down, across):
    rng = np.random.default_rng(seed)
    samples = oracles.wishart(rng, (11, 37), 2, 1, True)
    samples[rng.random((11, 37)) < 0.2] = np.nan
    rows, columns = 11 // down, 37 // across
    blocks = np.ma.masked_invalid(samples[: rows * down, : columns * across].reshape(rows, down, columns, across, 2, 2))
    whole = spd.multilook(spd.from_matrices(np.where(np.isnan(samples), 0, samples)), (down, across))
    np.testing.assert_allclose(matrices(whole), blocks.mean((1, 3)).filled(np.nan))
    chunked = spd.from_matrices(samples, chunks=ragged(rng, (11, 37)))
    assert same_bits(spd.multilook(chunked, {"y": down, "x": across}), whole)


@pytest.mark.parametrize("chunks", [3, 7, 100])
def test_channels_and_a_covariance_whose_step_is_its_window(chunks):
    channels = spd.simulate.radar((10, 23), chunks=chunks)
    vectors = channels.values[:, :20].reshape(2, 5, 4, 5, 3) * [1, np.sqrt(2), 1]
    expected = np.einsum("aybxi,aybxj->abij", vectors, vectors.conj()) / 25
    for field in spd.multilook(channels, 5), spd.covariance(channels, window=5, step=5):
        np.testing.assert_allclose(matrices(field), expected, rtol=1e-5)


@pytest.mark.parametrize("angle", [0, 25])
def test_the_grid_is_made_coarser_from_its_corner(cli, angle):
    grid = rasterio.Affine(10, 0, 500_003, 0, -10, 4_100_007) * rasterio.Affine.rotation(angle)
    field = spd.covariance(spd.simulate.radar((21, 30)), window=1)
    spd.save(field.assign_attrs(crs="EPSG:32633", transform=list(grid)[:6]), "in.tif")
    cli("multilook", "in.tif", "out.tif", "--looks", "4,2")
    spd.save(spd.multilook(spd.open("in.tif")[3:, 5:], (4, 2)), "cut.tif")
    for name, corner, shape in ("out.tif", (0, 0), (5, 15)), ("cut.tif", (5, 3), (4, 12)):
        with rasterio.open(name) as file:
            assert file.shape == shape
            assert file.transform.almost_equals(grid * rasterio.Affine(2, 0, corner[0], 0, 4, corner[1]), 1e-6)


def test_dates_stay_apart_and_too_many_looks_are_refused():
    dates = spd.simulate.dates((8, 9), 3)
    xr.testing.assert_allclose(spd.multilook(dates, 2), dates.coarsen(y=2, x=2, boundary="trim").mean())
    with pytest.raises(spd.SpdflowError, match="9 along y, which has 8"):
        spd.multilook(dates, 9)
