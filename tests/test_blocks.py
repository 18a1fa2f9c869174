import dask
import distributed  # noqa: F401  Its import draws random numbers, which Hypothesis forbids inside a test.
import numpy as np
import pytest
import xarray as xr
from helpers import ragged, same_bits, seeds
from hypothesis import given
from hypothesis import strategies as st

import spdflow as spd
from spdflow.blocks import budget, recipes, tree


def joined(a, b):
    return (np.array(f"({a[0]} {b[0]})"),)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=3), seeds)
def test_chunks_are_combined_in_one_order_however_they_are_grouped_and_whenever_they_end(counts, seed):
    rng, whole = np.random.default_rng(seed), tuple(map(range, counts))
    nodes = tree.Tree(whole, joined)
    while nodes.left:  # Each round is a run that is killed.
        pending = list(nodes.pending(lambda: rng.integers(9)))
        for i in rng.permutation(len(pending))[: 1 + len(pending) // 2]:
            nodes.add(pending[i][0], tree.fold(pending[i][1], lambda index: (np.array(str(index)),), joined))
    assert nodes.done == {1: tree.fold(whole, lambda index: (np.array(str(index)),), joined)}
    assert all(str(nodes.done[1][0]).count(str(index)) == 1 for index in np.ndindex(*counts))


@given(seeds)
def test_a_tile_has_the_bits_of_map_overlap(seed):
    rng = np.random.default_rng(seed)
    channels, mask = spd.simulate.radar((30, 37), chunks=ragged(rng, (30, 37))), spd.simulate.quarters((30, 37))
    cube = spd.simulate.spectra((9, 70), 4, chunks=ragged(rng, (9, 70)))

    def chains(channels, mask, cube):
        field = spd.covariance(channels, window=3, step=(2, 1), mask=mask)
        filtered = spd.smooth(spd.multilook(spd.smooth(field, window=3), (1, 2)), sigma=0.5)
        return spd.features(filtered)["pauli"].data, spd.detect(cube, window=5).data

    for tiled, overlapped in zip(chains(channels, mask, cube), chains(channels * 1, mask * 1, cube * 1), strict=True):
        assert recipes.recipe_of(overlapped) is None
        box = tuple(slice(start := int(rng.integers(n)), int(rng.integers(start, n)) + 1) for n in tiled.shape)
        assert same_bits(recipes.recipe_of(tiled)(box), overlapped.compute()[box])
        assert same_bits(tiled, overlapped)


def test_a_tile_of_a_million_is_one_task():
    filtered = spd.smooth(spd.smooth(spd.simulate.tensors((8000, 8000), chunks=8), window=3), window=3).data
    (part,) = dask.optimize(filtered.blocks[500, 7])
    assert len(part.dask) <= 2
    assert same_bits(
        part,
        spd.smooth(spd.smooth(spd.simulate.tensors((8000, 8000))[3990:4020, :80], window=3), window=3)[10:18, 56:64],
    )


def test_an_array_that_was_assigned_to_is_not_read_from_its_file(tmp_path):
    spd.save(spd.simulate.tensors((8, 8)), tmp_path / "a.zarr")
    field = spd.open(tmp_path / "a.zarr")
    field[:] = field[0, 0].values
    np.testing.assert_allclose(spd.average(field), spd.to_matrices(field[0, 0]), atol=1e-9)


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
