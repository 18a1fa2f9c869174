import itertools

import dask
import dask.array as da
import distributed  # noqa: F401  Its import draws random numbers, which Hypothesis forbids inside a test.
import numpy as np
import pytest
import xarray as xr
from helpers import ragged, same_bits, seeds
from hypothesis import given
from hypothesis import strategies as st

import spdflow as spd
from spdflow.blocks import batches, budget


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(1, 200))
def test_batches_cover_each_chunk_once_and_are_bounded(counts, most):
    boxes = [list(itertools.product(*box)) for box in batches.boxes(counts, most)]
    assert sorted(itertools.chain(*boxes)) == list(np.ndindex(*counts))
    assert max(map(len, boxes)) <= most


@given(seeds)
def test_a_cut_of_any_graph_equals_dasks_own(seed):
    rng = np.random.default_rng(seed)
    field = spd.simulate.tensors((20, 22, 5), chunks=ragged(rng, (20, 22, 5))).drop_attrs()[1:].persist()
    theirs = field.data.map_overlap(np.cumsum, depth=(1, 0, 0, 0), boundary="reflect", axis=0)
    array = spd.smooth(
        spd.smooth(field.copy(data=theirs), window=3), sigma=0.4, mask=rng.random(field.shape[:-1]) > 0.2
    ).data
    box = tuple(range(a, rng.integers(a, n) + 1) for n in array.numblocks[:-1] for a in [rng.integers(n)])
    assert same_bits(
        batches.cut(box, array)[0].compute(), array.blocks[tuple(slice(r.start, r.stop) for r in box)].compute()
    )


def test_a_cut_of_a_million_chunks_holds_only_its_own_tasks():
    field = xr.DataArray(da.ones((8000, 8000, 1), chunks=8), {"element": ["11"]}, ("y", "x", "element"))
    filtered = spd.smooth(field, window=3).data
    (part,) = batches.cut((range(500, 502), range(2)), filtered)
    assert len(part.dask) < 100
    assert not any(layer.is_materialized() for layer in filtered.dask.layers.values())
    assert np.allclose(part, 1)


@pytest.mark.parametrize("is_remote", [False, True])
def test_many_batches_give_what_one_does(monkeypatch, tmp_path, client, is_remote):
    with dask.config.set(scheduler=client if is_remote else "threads"):
        field = spd.smooth(spd.simulate.tensors((24, 24), chunks=6).persist(), window=3)
        expected = spd.cluster(field, 4, max_iter=2).compute()
        monkeypatch.setattr(budget.Budget, "batch", lambda *_: 4)
        xr.testing.assert_allclose(spd.cluster(field, 4, max_iter=2).compute(), expected, rtol=1e-9, atol=1e-15)
        spd.save(field, tmp_path / "a.zarr")
        assert same_bits(spd.open(tmp_path / "a.zarr"), field)


@given(
    st.lists(st.integers(1, 3000), min_size=1, max_size=3),
    st.sampled_from([4, 24, 800, 10**5]),
    st.sampled_from([1, 7, 64]),
)
def test_automatic_chunks_are_bounded_and_made_of_stored_ones(shape, pixel_bytes, unit):
    chunks = budget.auto_chunks(shape, pixel_bytes, [unit] * len(shape))
    assert list(map(sum, chunks)) == shape
    assert all(size % unit == 0 for sizes in chunks for size in sizes[:-1])
    assert np.prod(list(map(max, chunks))) * pixel_bytes <= 2 * max(2**24, unit ** len(shape) * pixel_bytes)


def test_simulated_scenes_do_not_depend_on_chunks():
    for make in spd.simulate.radar, spd.simulate.tensors, spd.simulate.spectra:
        assert same_bits(make((20, 30), chunks=7), make((20, 30)))
        assert not np.array_equal(make((20, 30), seed=1), make((20, 30)))


def test_simulated_scenes_have_their_stated_truth():
    corner = np.s_[:150, :150]
    tensors = spd.to_matrices(spd.simulate.tensors((300, 300), looks=10))[corner].values
    np.testing.assert_allclose(tensors.mean(axis=(0, 1)), spd.simulate.TENSORS[0], atol=1.5e-5)
    assert tensors[..., 1, 1].var() == pytest.approx(2 * 3e-4**2 / 10, rel=0.05)
    looks = spd.covariance(spd.simulate.radar((600, 600))[corner], window=1)
    np.testing.assert_allclose(spd.to_matrices(looks).mean(["y", "x"]), spd.simulate.RADAR_COVARIANCES[0], atol=0.04)
    spectra = spd.simulate.spectra((300, 300), 6, share=0)[corner].values.reshape(-1, 6)
    np.testing.assert_allclose(np.cov(spectra.T), spd.simulate.materials(6)["covariance"][0], atol=1e-5)
