"""`whiten`, `detect`, their backgrounds and their signatures."""

import numpy as np
import pytest
import spectral
import xarray as xr
from helpers import ragged, same_bits
from sklearn.metrics import roc_auc_score

import spdflow as spd

TRUTH = spd.simulate.materials(30)


@pytest.fixture(scope="module")
def cube():
    return spd.simulate.spectra((48, 72), 30).astype(float).compute()


def test_whitening_gives_the_identity(cube):
    white = spd.whiten(cube.transpose("band", ...), intensity=0)
    assert white.dims == ("band", "y", "x")
    assert np.array_equal(white["wavelength"], cube["wavelength"])
    np.testing.assert_allclose(np.cov(white.values.reshape(30, -1)), np.eye(30), atol=1e-9)


def test_a_library_whitens_each_pixel_by_its_own_class(tmp_path):
    cube, labels = spd.simulate.spectra((40, 40), 30, share=0).astype(float), spd.simulate.quadrants((40, 40))
    spd.save(spd.shrinkage(cube, by=labels, intensity=0), tmp_path / "library.zarr")
    white = spd.whiten(cube, tmp_path / "library.zarr").values
    for c in range(1, 5):
        np.testing.assert_allclose(np.cov(white[labels.values == c].T), np.eye(30), atol=1e-8)


def test_detectors_against_spectral_python(cube):
    x, s = cube.values, TRUTH["signature"].values
    np.testing.assert_allclose(spd.detect(cube, intensity=0), spectral.rx(x), rtol=1e-7)
    np.testing.assert_allclose(
        spd.detect(cube, "matched-filter", signature=s, intensity=0), spectral.matched_filter(x, s), atol=1e-8
    )
    np.testing.assert_allclose(spd.detect(cube, "ace", signature=s, intensity=0), spectral.ace(x, s), atol=1e-8)
    added = spd.detect(cube, "matched-filter", signature=s - x.mean(axis=(0, 1)), additive=True, intensity=0)
    np.testing.assert_allclose(added, spectral.matched_filter(x, s), atol=1e-8)


def ring_scores(x, row, column, window, guard, signature, intensity):
    offsets = np.abs(np.moveaxis(np.indices(x.shape[:2]), 0, -1) - [row, column]).max(axis=-1)
    model = spd.shrinkage(x[(offsets <= window // 2) & (offsets > guard // 2)], intensity=intensity)
    y, s = x[row, column] - model["location"].values, signature - model["location"].values
    (yy, sy), (_, ss) = np.stack([y, s]) @ np.linalg.solve(model["covariance"], np.stack([y, s], axis=1))
    return yy, sy / ss, sy**2 / ss / max(yy, 1e-300)


@pytest.mark.parametrize(
    ("case", "intensity"),
    [("ramp", "analytic"), ("many bands", "analytic"), ("many bands", 0), ("glint", "analytic"), ("glint", 0.2)],
)
def test_a_ring_equals_brute_force_at_the_borders_too(rng, case, intensity):
    x = (
        np.arange(1.0, 82).reshape(9, 9, 1) * [1, 2, 3]
        if case == "ramp"
        else rng.normal(size=(4, 40, 60 if case == "many bands" else 4)) + 1e3
    )
    if case == "glint":
        x[1, 5], x[2, 20, 1] = 1e9, np.nan
    signature, options = x[0, 0] + 3, {"window": 9 if case == "glint" else 5, "guard": 3, "intensity": intensity}
    found = [
        spd.detect(x, m, signature=None if m == "rx" else signature, **options).values
        for m in ("rx", "matched-filter", "ace")
    ]
    for row, column in np.ndindex(x.shape[:2]):
        if case == "glint" and abs(column - 5) <= 4:  # There, the matrices themselves have no digits to compare.
            continue
        expected = ring_scores(x, row, column, signature=signature, **options)
        np.testing.assert_allclose([scores[row, column] for scores in found], expected, rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("options", [{"window": 11, "guard": 3}, {"background": "library"}])
def test_chunks_do_not_change_the_bits(rng, cube, options):
    options = (
        {"background": spd.shrinkage(cube, by=spd.simulate.quadrants((48, 72)))} if "background" in options else options
    )
    chunked = cube.chunk(dict(zip(cube.dims, ragged(rng, cube.shape), strict=True)) | {"x": 35})
    assert same_bits(spd.detect(chunked, **options), spd.detect(cube, **options))


def test_a_flat_patch_and_missing_pixels(cube):
    x = cube.values.copy()
    x[:12, :12], x[20, 20], x[30, 30, 4] = x[0, 0], 0, np.nan
    for scores in spd.detect(x).values, spd.detect(x, window=5).values, spd.whiten(x).values[..., 0]:
        assert np.argwhere(~np.isfinite(scores)).tolist() == [[20, 20], [30, 30]]


def test_25_pixels_of_200_bands():
    small, signature = spd.simulate.spectra((5, 5), 200), spd.simulate.materials(200)["signature"]
    results = [
        spd.whiten(small),
        spd.whiten(small, intensity=0),
        spd.detect(small),
        spd.detect(small, "ace", signature=signature, window=5, guard=1),
    ]
    assert all(np.isfinite(result).all() for result in results)
    assert spd.cluster(small, 2)["pixels"].sum() == 25


def test_targets_that_form_a_class_are_still_found(cube):
    targets = spd.simulate.targets((48, 72))
    library = spd.shrinkage(cube, by=xr.where(targets, 5, spd.simulate.quadrants((48, 72))))
    scores = spd.detect(cube, background=library)
    assert roc_auc_score(targets.values.ravel(), scores.values.ravel()) > 0.99
    assert "5" in scores.attrs["notes"][0]


def test_scores_against_a_library_are_those_of_the_likeliest_class(cube):
    library = spd.shrinkage(cube, "standardized", by=spd.simulate.quadrants((48, 72)))
    each = np.stack([spd.detect(cube, background=library.sel({"class": c})) for c in range(1, 5)])
    logdets = np.linalg.slogdet(library["covariance"])[1][:, None, None]
    for method in "rx", "mixture-rx":
        np.testing.assert_allclose(
            spd.detect(cube, method, background=library), (each + logdets).min(axis=0) - logdets.min()
        )


def test_a_background_needs_matching_wavelengths(cube):
    library, wavelengths = spd.shrinkage(cube), cube["wavelength"].values
    expected = spd.detect(cube, background=library)
    in_microns = cube.assign_coords(wavelength=("band", wavelengths / 1000, {"units": "Micrometers"}))
    for same in in_microns, cube.isel(band=slice(None, None, -1)):
        np.testing.assert_allclose(spd.detect(same, background=library), expected)
    with pytest.raises(spd.SpdflowError, match="wavelengths do not match.*nm"):
        spd.detect(cube.assign_coords(wavelength=("band", wavelengths + 20)), background=library)
    with pytest.raises(spd.SpdflowError, match="30 bands and the cube has 29"):
        spd.whiten(cube.values[..., 1:], library)


def line(wavelengths):
    return 0.1 + np.asarray(wavelengths) / 5000


@pytest.mark.parametrize("wavelengths", [np.linspace(300, 2600, 30), np.arange(200, 2701), np.linspace(2.6, 0.3, 50)])
def test_a_signature_is_resampled_even_with_as_many_bands(cube, wavelengths):
    signature = xr.DataArray(
        line(wavelengths * (1000 if wavelengths.max() < 9 else 1)), {"wavelength": ("band", wavelengths)}, "band"
    )
    expected = spd.detect(cube, "ace", signature=line(cube["wavelength"]))
    np.testing.assert_allclose(spd.detect(cube, "ace", signature=signature), expected, atol=1e-7)


ROWS = [(300.5, 0.1601), (1000.0, 0.3), (2600.5, 0.6201)]
SPREADSHEETS = {
    "clean": "wavelength,value\n" + "".join(f"{w},{v}\n" for w, v in ROWS),
    "no header": "".join(f"{w},{v}\n" for w, v in ROWS),
    "mark and CRLF": "\ufeff" + "".join(f"{w},{v}\r\n" for w, v in ROWS),
    "semicolons": "Wellenlänge (nm);Wert\n" + "".join(f"{w};{v}\n" for w, v in ROWS).replace(".", ","),
    "quoted commas": "nm,value\n" + "".join(f'"{w}"|"{v}"\n' for w, v in ROWS).replace(".", ",").replace("|", ","),
    "tabs and µm": "Wavelength (µm)\tR\n" + "".join(f"{w / 1000}\t{v}\n" for w, v in ROWS),
    "title and gaps": "Sample 12; dry,,\n,,\nwl,value,\n" + "".join(f"{w}, {v},\n\n" for w, v in ROWS) + "2700,,\n",
    "remarks": "wl,value,note\n" + "".join(f"{w},{v},seems fine\n" for w, v in ROWS),
    "spaces": "# from the lab\n" + "".join(f"  {w}   {v}\n" for w, v in ROWS),
    "index first": ",value,wavelength\n" + "".join(f"{i},{v},{w}\n" for i, (w, v) in enumerate(ROWS)),
    "along rows": "".join(",".join(map(str, row)) + "\n" for row in zip(*ROWS, strict=True)),
}


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_a_csv_as_spreadsheets_save_it(tmp_path, cube, form):
    (tmp_path / "s.csv").write_bytes(SPREADSHEETS[form].encode())
    expected = spd.detect(cube, "ace", signature=line(cube["wavelength"]))
    np.testing.assert_allclose(spd.detect(cube, "ace", signature=tmp_path / "s.csv"), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"400;0,1\n1.200;0,2\n", "one decimal mark"),
        (b"400,0.1\n500,20%\n", "line 2: '20%'"),
        (b"nm,value\n400,10%\n500,0.2\n600,0.3\n", "line 2: '10%'"),
        ("400,0.1\n".encode("utf-16"), "CSV UTF-8"),
        (b"nm,value\nabout 400,0.1\n500,0.2\n600,0.3\n", "line 2: 'about 400'"),
        (b"wavelength,value\n400,\n500,\n", "no column of values"),
        (b"nothing\n", "no line of numbers"),
        (b"nm,a,b\n400,1,2\n900,1,2\n2500,1,2\n", "several spectra.*a, b"),
        (b"8000,1\n9000,2\n10000,3\n", "covers only 0"),
    ],
)
def test_an_ambiguous_csv_is_refused(tmp_path, cube, content, cause):
    (tmp_path / "s.csv").write_bytes(content)
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.detect(cube, "ace", signature=tmp_path / "s.csv")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": "ace"}, "needs a signature"),
        ({"signature": np.ones(30)}, "rx takes no signature"),
        ({"method": "ace", "signature": np.ones(7)}, "7 values"),
        ({"window": 5, "guard": 5}, "guard must be smaller"),
        ({"guard": 3}, "window"),
        ({"background": np.eye(30)}, "result of shrinkage"),
    ],
)
def test_refusals(cube, options, cause):
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.detect(cube, **options)


@pytest.mark.parametrize(("name", "least"), [("hydice_urban", 0.989), ("abu_airport_4", 0.975)])
def test_global_rx_on_real_scenes(data, name, least):
    with np.load(data / f"hyperspectral/{name}.npz") as file:
        assert roc_auc_score(file["truth"].ravel() > 0, spd.detect(file["cube"]).values.ravel()) >= least


def test_a_real_library_by_material_and_as_a_signature(data, cli):
    path = data / "hyperspectral/envi/library_berlin.sli"
    cli("shrinkage", path, "library.zarr", "--by", "material")
    library = spd.open("library.zarr")
    assert library["pixels"].sel({"class": "asphalt"}) == 4
    assert np.linalg.eigvalsh(library["covariance"]).min() > 0
    scores = spd.detect(spd.open(path), "matched-filter", signature=path, signature_name="Zinc")
    assert float(scores.sel(spectrum="zinc")) == pytest.approx(1)
