"""ENVI images and libraries, and cubes as GeoTIFF."""

import numpy as np
import pytest
import rasterio
from helpers import same_bits
from spectral.io import envi

import spdflow as spd

VALUES = np.arange(1, 61, dtype=np.int16).reshape(3, 4, 5)
HEADER = """ENVI
description = {a cube = 5 bands}
samples = 4
lines = 3
bands = 5
data type = 2
interleave = bip
wavelength units = Micrometers
wavelength = {0.4, 0.5,
 0.6, 0.7, 0.8}
bbl = {0.0, 1.0, 1.0, 1.0, 1.0}
data ignore value = -9999
map info = {UTM, 1, 1, 353128.75, 3813729.5, 15, 15, 11, North, WGS-84}
"""


def write(folder, header=HEADER, content=None, names=("a.hdr", "a.img")):
    (folder / names[0]).write_bytes(header if isinstance(header, bytes) else header.encode())
    (folder / names[1]).write_bytes(VALUES.tobytes() if content is None else content)


@pytest.mark.parametrize(
    ("header", "content"),
    [
        (HEADER + "sensor type =\n; a comment = 3\nfwhm = { }\n", None),
        (HEADER.replace("\n", "\r\n"), None),
        ("\ufeff" + HEADER.upper(), None),
        (HEADER.replace("a cube", "µ").encode("latin-1"), None),
        (HEADER.replace("bip", "Bil") + "byte order = 1\n", VALUES.transpose(0, 2, 1).astype(">i2").tobytes()),
        (HEADER.replace("bip", "bsq") + "header offset = 7\n", bytes(7) + VALUES.transpose(2, 0, 1).tobytes()),
    ],
)
@pytest.mark.parametrize("names", [("a.hdr", "a.img"), ("a.dat.hdr", "a.dat"), ("a.HDR", "a")])
def test_headers_as_they_are_found(tmp_path, header, content, names):
    write(tmp_path, header, content, names)
    for name in names:
        cube = spd.open(tmp_path / name, chunks=2)
        assert np.array_equal(cube, VALUES)
        assert cube["wavelength"].values.tolist() == [0.4, 0.5, 0.6, 0.7, 0.8]
        assert cube["bbl"].values.tolist() == [False, True, True, True, True]
        assert cube["x"][0] == 353136.25
        assert np.isnan(cube.attrs["nodata"])


@pytest.mark.parametrize("name", ["b.bsq", "b.bil", "b.bip", "b.hdr", "b.tif"])
def test_a_cube_is_written_for_gdal_with_its_wavelengths_and_grid(tmp_path, name):
    write(tmp_path)
    cube = spd.open(tmp_path / "a.hdr", chunks=2)
    spd.save(cube.transpose("band", "x", "y"), tmp_path / f"turned_{name}")
    assert spd.open(tmp_path / f"turned_{name}").equals(cube)
    spd.save(cube, tmp_path / name)
    with rasterio.open(tmp_path / name.replace("hdr", "img")) as ours, rasterio.open(tmp_path / "a.img") as source:
        assert same_bits(ours.read(), source.read())
        assert (ours.transform, ours.crs.to_epsg(), ours.nodata) == (source.transform, 32611, -9999)
    back = spd.open(tmp_path / name)
    assert back.equals(cube)
    assert back["wavelength"].attrs["units"] == "Micrometers"


def test_band_names_cannot_break_a_header(tmp_path):
    cube = spd.simulate.spectra((3, 4), 2).assign_coords(band=["a, b}\nbands = 9", "c"])
    spd.save(cube, tmp_path / "a.img")
    assert spd.open(tmp_path / "a.img")["band"].values.tolist() == ["a, b}\nbands = 9", "c"]


def test_a_library_either_way_round(tmp_path):
    header = (
        "ENVI\nsamples = 5\nlines = 3\nbands = 1\ndata type = 4\nbyte order = 1\nfile type = ENVI Spectral Library\n"
    )
    write(
        tmp_path,
        header + "spectra names = {oak 1, oak_2, 7}\nwavelength = {1, 2, 3, 4, 5}\n",
        VALUES[:, 0].astype(">f4").tobytes(),
        ("a.hdr", "a.sli"),
    )
    library = spd.open(tmp_path / "a.sli")
    assert library["material"].values.tolist() == ["oak", "oak", "7"]
    spd.save(library, tmp_path / "b.sli")
    theirs = envi.open(tmp_path / "b.hdr", tmp_path / "b.sli")
    assert np.array_equal(theirs.spectra, VALUES[:, 0])
    assert theirs.names == ["oak 1", "oak_2", "7"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("lines = 3", "lines = 4", "has 120 bytes.*need 160"),
        ("lines = 3", "lines = 99999999999999", "claims 99,999,999,999,999"),
        ("bands = 5", "bands = 5000000", "from 1 to 20,000"),
        ("samples = 4", "samples = four", "`samples` as a number"),
        ("interleave = bip", "", "`interleave`"),
        ("data type = 2", "data type = 7", "data type 7"),
        ("0.7, 0.8", "0.7", "4 values of `wavelength`"),
        ("ENVI", "", "Cannot read"),
    ],
)
def test_refusals(tmp_path, old, new, cause):
    write(tmp_path, HEADER.replace(old, new))
    with pytest.raises(spd.SpdflowError, match=cause):
        spd.open(tmp_path / "a.img")


@pytest.mark.parametrize(
    ("name", "total", "epsg", "pixels", "bands"),
    [
        ("ang20170323t202244_rdn_7000-7010", 111813.16793, None, 100, 425),
        ("ang20160910t185702_2rdn_img", 256890.44386, 32611, 300, 425),
        ("ang20150422t163638_corr_v1e_img_4000-4010_550-560.img", 7438.74528, 32612, 40, 373),  # 60 are a flat fill.
        ("pines_bigendian.dat", 160453426, None, 316, 194),
    ],
)
def test_real_files(data, cli, name, total, epsg, pixels, bands):
    path = data / "hyperspectral/envi" / name
    cube = spd.open(path)
    assert cube.fillna(-9999).values.sum(dtype=float) == pytest.approx(total, rel=1e-9)
    assert 340 < cube["wavelength"][0] < 410
    assert f"{pixels} spectra of {bands} bands" in cli("shrinkage", path, "estimate.zarr")
    cli("whiten", path, "white.img")
    assert spd.open("white.img")["wavelength"].size == bands
    if epsg:
        with rasterio.open("white.img") as ours, rasterio.open(path) as source:
            assert ours.transform.almost_equals(source.transform, 1e-7)
            assert ours.crs.to_epsg() == epsg
