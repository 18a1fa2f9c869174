import matplotlib.pyplot as plt
import nibabel as nib
import numpy as np
import pytest
import scipy.ndimage

import spdflow as spd
from spdflow.model.colors import class_colors


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def pixels(figure):
    figure.canvas.draw()
    return np.asarray(figure.axes[0].images[0].get_array())


def test_tensors_show_their_direction_with_x_across():
    image = pixels(spd.plot(spd.simulate.tensors((8, 6, 3), looks=None)))
    assert image.shape == (6, 8, 3)
    assert [image[0, 0].argmax(), image[-1, 0].argmax(), image[-1, -1].argmax()] == [0, 1, 2]
    assert image[0, -1].max() < 1e-6


def test_radar_shows_pauli_colors_in_either_basis():
    vectors = np.array(
        [[[1, 0, -1], [0, 1, 0], [1, 0, 1], [0, 0, 0]]], complex
    )  # A dihedral, a volume, a plate, nothing.
    field = spd.from_matrices(vectors[..., None] * vectors[..., None, :], kind="radar-covariance")
    for basis in "C3", "T3":
        image = pixels(spd.plot(spd.convert(field, basis)))
        assert image[0, :3, :3].argmax(axis=1).tolist() == [0, 1, 2]
        assert image[0, 3, 3] == 0


def test_classes_have_the_geotiffs_colors_and_a_legend():
    figure = spd.plot(spd.simulate.quadrants((4, 4)))
    assert np.array_equal(pixels(figure)[::2, ::2].reshape(4, 4), class_colors(4)[1:])
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == ["1", "2", "3", "4"]


def test_a_large_scene_is_decimated():
    assert max(pixels(spd.plot(spd.simulate.quadrants((5000, 3000)))).shape) == 1000


@pytest.mark.parametrize("rank", [2, 4])
def test_glyphs_lie_along_their_fibre(rank):
    scene = spd.simulate.crossing(10, sigma=0)
    field = spd.fit_tensors(scene["dwi"], scene["bvals"], scene["bvecs"], rank=rank)
    shapes = spd.plot(field, glyphs=True).axes[0].collections[0].get_paths()
    width, height = np.ptp(shapes[4 * 10].vertices, axis=0)
    assert len(shapes) == 100
    assert width > 2 * height


def test_every_result_has_a_picture(cli, tmp_path):
    cube, field = spd.simulate.spectra((24, 24), 12), spd.covariance(spd.simulate.radar((16, 16)), window=3)
    results = {
        "Covariance": spd.shrinkage(cube),
        "Covariance of class $^$": spd.shrinkage(
            cube, by=np.array(["$^$", "b"])[spd.simulate.quadrants((24, 24)).values // 4]
        ),
        "RX score": spd.detect(cube),
        "591, 591, 400 nm as RGB": cube,
        "Entropy": spd.features(field),
        "Classes": spd.cluster(field, 3),
        "Trace": spd.covariance(cube, window=3, components=2),
        "Status": spd.smooth(field, window=3, return_status=True)[1],
    }
    for title, result in results.items():
        assert spd.plot(result).axes[0].get_title() == title
        spd.save(result, "result.zarr", overwrite=True)
        cli("plot", "result.zarr", "result.png", "--overwrite")
        assert plt.imread(tmp_path / "result.png").std() > 0.05


@pytest.mark.parametrize("order", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]], [[1, -1], [2, -1], [0, -1]]])
def test_a_volume_stands_upright_in_anatomical_colors_however_it_is_stored(tmp_path, order):
    values = np.tile([1.0, 1, 1, 0, 0, 0], (5, 7, 9, 1))  # In MRtrix's order, on RAS axes.
    values[-1, :, :, 0], values[:-1, -1, :, 1], values[:-1, :-1, -1, 2] = 9, 9, 9  # At the right, the front, the top.
    nib.save(nib.Nifti1Image(values, np.diag([2.0, 2, 2, 1])).as_reoriented(order), tmp_path / "a.nii")
    field = spd.convert(spd.open(tmp_path / "a.nii", order="mrtrix"), "fsl")
    for figure in spd.plot(field), spd.plot(spd.features(field)["color"]):
        axial, coronal, sagittal = (np.asarray(ax.images[0].get_array()) for ax in figure.axes)
        assert [axial[3, 0].argmax(), axial[-1, 2].argmax(), coronal[4, 0].argmax(), coronal[-1, 2].argmax()] == [
            0,
            1,
            0,
            2,
        ]
        assert [sagittal[4, -1].argmax(), sagittal[-1, 3].argmax()] == [1, 2]
        assert ["".join(text.get_text() for text in ax.texts) for ax in figure.axes] == ["RL", "RL", "PA"]
        assert all(ax.images[0].origin == "lower" for ax in figure.axes)


def test_every_point_target_is_in_the_picture(rng):
    scores = rng.random((1280, 1242)).astype("f4")
    scores[rng.integers(20, size=(5, 8)) + 250 * np.arange(5)[:, None] + 90, 150 * np.arange(8) + 67] = 100
    (figure := spd.plot(scores)).canvas.draw()
    left, bottom, right, top = figure.axes[0].bbox.extents.astype(int)
    picture = np.asarray(figure.canvas.buffer_rgba())[::-1][bottom:top, left:right]
    assert scipy.ndimage.label((picture[..., 0] > 200) & (picture[..., 2] < 100))[1] == 40
