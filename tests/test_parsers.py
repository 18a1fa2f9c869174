"""Our parsers of text. A harmless change never changes a value, and damage is refused or does no harm."""

import contextlib

import nibabel as nib
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import spdflow as spd

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::spdflow.errors.SpdflowWarning")
often = settings(max_examples=60)

VALUES = np.arange(1, 61, dtype=">i2").reshape(3, 4, 5)
ENVI_FIELDS = [
    "description = {a cube,\n of 5 bands}",
    "samples = 4",
    "lines = 3",
    "bands = 5",
    "header offset = 0",
    "data type = 2",
    "interleave = bip",
    "byte order = 1",
    "wavelength units = Micrometers",
    "wavelength = {0.4, 0.5,\n 0.6, 0.7, 0.8}",
    "fwhm = {0.1, 0.1, 0.1, 0.1, 0.2}",
    "bbl = {0, 1, 1, 1, 1}",
    "data gain values = {1, 2, 3, 4, 5}",
    "data ignore value = 7",
    "map info = {UTM, 2, 3, 353128.75, 3813729.5, 10, 20, 11, South, WGS-84, units=Meters, rotation=30}",
]

BVALS, BVECS = spd.simulate.gradients(9, 1000)
# With no weighting last, a row that has lost a number still gives every other volume a direction.
BVALS, BVECS = np.append(BVALS, 0), np.vstack([BVECS, np.zeros(3)])
TENSOR = np.array([[9.0, 2, 1], [2, 6, -1], [1, -1, 4]]) * 1e-4
SERIES = np.tile(500 * np.exp(-BVALS * np.einsum("ki,ij,kj->k", BVECS, TENSOR, BVECS)), (2, 2, 2, 1))


def rows_of(table):
    return [" ".join(f"{value:.9e}" for value in row) for row in table]


TABLES = {"bval": rows_of([BVALS]), "bvec": rows_of(BVECS.T), "b": rows_of(np.column_stack([BVECS, BVALS]))}
NRRD_FIELDS = [
    "type: double",
    "dimension: 4",
    "space: left-posterior-superior",
    f"sizes: 2 2 2 {len(BVALS)}",
    "space directions: (2,0,0) (0,2,0) (0,0,2) none",
    "kinds: space space space list",
    "endian: little",
    "encoding: raw",
    "measurement frame: (0,1,0) (1,0,0) (0,0,1)",
    "DWMRI_b-value:=1000",
    *(f"DWMRI_gradient_{i:04}:={row}" for i, row in enumerate(rows_of(BVECS))),
]

WAVELENGTHS = np.arange(400, 2501, 150)
SIGNATURE = ["Wavelength,Reflectance", "nm,%", *(f"{w},{10 + w / 100}" for w in WAVELENGTHS)]

names = st.sampled_from(["a", "A b", "x.y", "été [1]", "2024-01-23", "50%"])


@st.composite
def retyped(draw, lines, spaced=(), starts_with=(), is_ordered=True):
    """Draw the same text in another letter case, spacing and order, with other line ends, and perhaps a BOM."""
    lines = lines if is_ordered else draw(st.permutations(lines))
    text = "\n".join([*starts_with, *(line + draw(st.sampled_from(["", " "])) for line in lines)]) + "\n"
    text = draw(st.sampled_from([str, str.upper, str.lower]))(text)
    for mark, forms in dict(spaced).items():
        text = text.replace(mark, draw(st.sampled_from([mark, *forms])))
    text = text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return (draw(st.sampled_from(["", "\ufeff"])) + text).encode()


@st.composite
def damaged(draw, lines):
    """Draw the text with a stretch cut out or replaced."""
    text = ("\n".join(lines) + "\n").encode()
    start = draw(st.integers(0, len(text)))
    length = draw(st.sampled_from([0, 1, 2, 5, 16, 40, len(text)]))
    pieces = [b"", b"{", b"}", b"=", b",", b"\n", b" ", b"-", b"0", b"nan", b"e999", b"e99", b'"', b"\0", b"\xff", b"x"]
    return text[:start] + draw(st.sampled_from(pieces)) + text[start + length :]


def in_new_folder(factory, name):
    folder = factory.mktemp("text") / name
    folder.mkdir()
    return folder / name


def open_envi(stem, header):
    stem.with_name(f"{stem.name}.hdr").write_bytes(header)
    VALUES.tofile(stem.with_name(f"{stem.name}.img"))
    return spd.open(stem.with_name(f"{stem.name}.img")).compute()


@often
@given(retyped(ENVI_FIELDS, {"=": [" = ", "=\t"], ", ": [",", " ,\n"]}, starts_with=["ENVI"], is_ordered=False), names)
def test_an_envi_header_retyped(tmp_path_factory, header, name):
    expected = open_envi(in_new_folder(tmp_path_factory, "a"), "\n".join(["ENVI", *ENVI_FIELDS]).encode())
    found = open_envi(in_new_folder(tmp_path_factory, name), header)
    xr.testing.assert_equal(found, expected)
    assert (found.attrs["transform"], found.attrs["crs"]) == (expected.attrs["transform"], expected.attrs["crs"])


@often
@given(damaged(["ENVI", *ENVI_FIELDS]))
def test_an_envi_header_damaged(tmp_path_factory, header):
    stem = in_new_folder(tmp_path_factory, "a")
    with contextlib.suppress(spd.SpdflowError):
        spd.save(open_envi(stem, header), stem.with_name("b.img"))


@pytest.mark.parametrize(
    ("old", "new"),
    [("5 bands}", "5 bands"), ("0.8}", "0.8"), ("=30", "=3O"), ("353128.75", "x"), (", 10, 20", ", 0, 20")],
)
def test_damage_that_would_lose_a_field_or_move_the_image_is_refused(tmp_path, old, new):
    with pytest.raises(spd.SpdflowError):
        open_envi(tmp_path / "a", "\n".join(["ENVI", *ENVI_FIELDS]).replace(old, new).encode())


def fit_nifti(stem, ending, text):
    """Fit a series that has this table beside it, and the other of FSL's two if it needs one."""
    nib.save(nib.Nifti1Image(SERIES, np.diag([-2.0, 2, 2, 1])), f"{stem}.nii")
    for other in ("bval", "bvec") if ending != "b" else ():
        stem.with_name(f"{stem.name}.{other}").write_text("\n".join(TABLES[other]))
    stem.with_name(f"{stem.name}.{ending}").write_bytes(text)
    return spd.fit_tensors(spd.open(f"{stem}.nii")).compute()


@pytest.mark.parametrize("ending", TABLES)
@given(st.data(), names)
def test_a_gradient_table_retyped(tmp_path_factory, ending, draws, name):
    text = draws.draw(retyped(TABLES[ending], {" ": ["\t", "   ", ", "], "\n": ["\n\n", "\n "]}))
    expected = fit_nifti(in_new_folder(tmp_path_factory, "a"), ending, "\n".join(TABLES[ending]).encode())
    xr.testing.assert_equal(fit_nifti(in_new_folder(tmp_path_factory, name), ending, text), expected)


@pytest.mark.parametrize("ending", TABLES)
@often
@given(st.data())
def test_a_gradient_table_damaged(tmp_path_factory, ending, draws):
    with contextlib.suppress(spd.SpdflowError):
        fit_nifti(in_new_folder(tmp_path_factory, "a"), ending, draws.draw(damaged(TABLES[ending])))


def test_a_row_that_lost_a_number_is_refused(tmp_path):
    first, *others = TABLES["bvec"]
    with pytest.raises(spd.SpdflowError, match="line 1: there are fewer numbers"):
        fit_nifti(tmp_path / "a", "bvec", "\n".join([first.partition(" ")[2], *others]).encode())


def fit_nrrd(stem, header):
    path = stem.with_name(f"{stem.name}.nrrd")
    path.write_bytes(header + b"\n" + SERIES.astype("<f8").tobytes("F"))
    return spd.fit_tensors(spd.open(path)).compute()


def plain_nrrd():
    return "\n".join(["NRRD0005", *NRRD_FIELDS, ""]).encode()


@often
@given(retyped(NRRD_FIELDS, {":=": [":= ", " := "], ": ": [":  "]}, starts_with=["NRRD0005"], is_ordered=False), names)
def test_a_nrrd_header_retyped(tmp_path_factory, header, name):
    expected = fit_nrrd(in_new_folder(tmp_path_factory, "a"), plain_nrrd())
    xr.testing.assert_equal(fit_nrrd(in_new_folder(tmp_path_factory, name), header), expected)


@often
@given(damaged(["NRRD0005", *NRRD_FIELDS]))
def test_a_nrrd_header_damaged(tmp_path_factory, header):
    with contextlib.suppress(spd.SpdflowError):
        fit_nrrd(in_new_folder(tmp_path_factory, "a"), header)


def test_a_gradient_of_one_number_is_refused(tmp_path):
    with pytest.raises(spd.SpdflowError, match="dwmri_gradient_0001"):
        fit_nrrd(tmp_path / "a", plain_nrrd().replace(rows_of(BVECS)[1].encode(), b"0.5"))


@pytest.fixture(scope="module")
def cube():
    return spd.simulate.spectra((8, 8), 12).compute()


@often
@given(retyped(SIGNATURE, {",": [", ", ";", "\t", "  "], "\n": ["\n\n", "\n "]}), names)
def test_a_signature_retyped(tmp_path_factory, text, name):
    path = in_new_folder(tmp_path_factory, f"{name}.csv")
    path.write_bytes(text)
    signature = spd.open(path)
    np.testing.assert_allclose(signature, [0.1 + WAVELENGTHS / 10000])
    assert signature["wavelength"].values.tolist() == WAVELENGTHS.tolist()
    assert signature["wavelength"].attrs["units"] == "nm"


@often
@given(damaged(SIGNATURE))
def test_a_signature_damaged(tmp_path_factory, cube, text):
    path = in_new_folder(tmp_path_factory, "a.csv")
    path.write_bytes(text)
    with contextlib.suppress(spd.SpdflowError):
        assert np.isfinite(spd.detect(cube, "ace", signature=path)).all()
