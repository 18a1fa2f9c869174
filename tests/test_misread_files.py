"""Files that are easy to misread, each with the value that it means."""

import os
import sys
import tempfile

import nrrd
import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
from rasterio import Affine

import spdflow as spd
from spdflow.model.placement.maps import transform_of

CUBE = np.arange(1, 61, dtype="f4").reshape(3, 4, 5)
LAYOUT = "ENVI\nsamples = 4\nlines = 3\nbands = {bands}\nheader offset = 0\nfile type = {type}\ndata type = 4\n"
LAYOUT += "interleave = bip\nbyte order = 0\n"
ELEMENTS = ["C11", "C12_real", "C12_imag", "C22"]


def write_envi(path, fields, values=CUBE):
    values.tofile(path)
    path.with_suffix(".hdr").write_text(LAYOUT.format(bands=values.shape[2], type="ENVI Standard") + fields)
    return path


def tiff_of(path, values=CUBE):
    """Return the file still open, for its tags."""
    file = rasterio.open(path, "w", "GTiff", 4, 3, values.shape[2], dtype=values.dtype)
    file.write(np.moveaxis(values, -1, 0))
    return file


def write_snap(path, planes, units=None, metadata=""):
    bands = "".join(
        f"<Spectral_Band_Info><BAND_NAME>{name}</BAND_NAME>"
        f"<PHYSICAL_UNIT>{(units or {}).get(name, '')}</PHYSICAL_UNIT></Spectral_Band_Info>"
        for name in planes
    )
    document = f"<Dimap_Document>{metadata}{bands}</Dimap_Document>"
    if path.suffix == ".nc":
        xr.Dataset({name: (("y", "x"), planes[name]) for name in sorted(planes)}).to_netcdf(path)
    elif path.suffix == ".tif":
        tags = [(65000, "s", 0, document)]
        stack = np.stack(list(planes.values()))
        tifffile.imwrite(path, stack, photometric="minisblack", planarconfig="separate", extratags=tags)
    else:
        path.write_text(document)
        path.with_suffix(".data").mkdir()
        for name, plane in planes.items():
            write_envi(path.with_suffix(".data") / f"{name}.img", "", plane[..., None])
    return path


@pytest.mark.parametrize("suffix", [".dim", ".tif", ".nc"])
@pytest.mark.parametrize(("first", "other"), [("mst", "slv"), ("ref", "sec")])
@pytest.mark.parametrize(
    ("parts", "bands_per_count"),
    [(ELEMENTS, 1), (ELEMENTS, 4), (["i_VV", "q_VV", "i_VH", "q_VH"], 1), (["i_VV", "q_VV", "i_VH", "q_VH"], 2)],
)
def test_snaps_stacks_are_sorted_by_date(tmp_path, suffix, first, other, parts, bands_per_count):
    planes = {f"{part}_{first}_02Dec2018": 2 * CUBE[..., e] for e, part in enumerate(parts)}
    for scene, (date, gain) in enumerate([("07Jan2019", 3), ("20Nov2018", 1)]):
        for e, part in enumerate(parts):
            planes[f"{part}_{other}{(4 * scene + e) // bands_per_count + 1}_{date}"] = gain * CUBE[..., e]
    path = write_snap(tmp_path / f"a{suffix}", planes)
    stack = spd.open(path, chunks=2)
    reference = spd.open(path, variable=f"{first}_02Dec2018")
    expected = CUBE[..., :4]
    if parts != ELEMENTS:
        expected = CUBE[..., 0:4:2] + 1j * CUBE[..., 1:4:2]
        stack, reference = stack.sel(band=["VV", "VH"]), reference.sel(band=["VV", "VH"])
    assert stack["time"].dt.strftime("%F").values.tolist() == ["2018-11-20", "2018-12-02", "2019-01-07"]
    np.testing.assert_array_equal(stack, [expected, 2 * expected, 3 * expected])
    np.testing.assert_array_equal(reference, 2 * expected)


def test_two_scenes_of_one_date_stay_apart(tmp_path):
    planes = {f"{ELEMENTS[i % 4]}_slv{i + 1}_02Dec2018": CUBE[..., 0] + i for i in range(8)}
    stack = spd.open(write_snap(tmp_path / "a.dim", planes))
    assert stack["time"].values.tolist() == ["slv1_02Dec2018", "slv5_02Dec2018"]
    assert stack[:, 0, 0].values.tolist() == [[1, 2, 3, 4], [5, 6, 7, 8]]


@pytest.mark.parametrize("names", [("a.tif", "a.hdr"), ("a.tiff", "a.tiff.hdr"), ("a.dat", "a.hdr")])
def test_an_envi_header_describes_a_tiff(tmp_path, names):
    tiff_of(tmp_path / names[0], CUBE.astype("int16")).close()
    fields = "wavelength = {1, 2, 3, 4, 5}\nwavelength units = um\nfwhm = {1, 1, 1, 1, 2}\nbbl = {1, 0, 1, 1, 1}\n"
    fields += "reflectance scale factor = 4\ndata ignore value = 7\nmap info = {UTM, 1, 1, 5, 9, 2, 2, 33, North}\n"
    (tmp_path / names[1]).write_text(LAYOUT.format(bands=5, type="TIFF") + fields)
    for name in names:
        cube = spd.open(tmp_path / name)
        np.testing.assert_array_equal(cube, np.where(CUBE == 7, np.nan, CUBE / 4))
        assert cube["wavelength"].values.tolist() == [1, 2, 3, 4, 5]
        assert cube["fwhm"].values.tolist() == [1, 1, 1, 1, 2]
        assert cube["bbl"].values.tolist() == [True, False, True, True, True]
        assert cube["x"][0] == 6


def test_a_tiff_ignores_the_header_of_another_image(tmp_path):
    write_envi(tmp_path / "a.img", "bbl = {1, 0, 1, 1, 1}\n")
    tiff_of(tmp_path / "a.tif").close()
    assert "bbl" not in spd.open(tmp_path / "a.tif").coords


def grid_of(path):
    return Affine(*transform_of(spd.open(path)))


@pytest.mark.parametrize("degrees", [0, 30, -66, 90, 135])
@pytest.mark.parametrize("height", [10, 20])
def test_a_rotated_grid_keeps_its_reference_pixel_and_its_right_angles(tmp_path, monkeypatch, degrees, height):
    info = f"UTM, 151, 101, 500000, 4000000, 10, {height}, 33, North, WGS-84, units=Meters, rotation={degrees}"
    source = write_envi(tmp_path / "a.img", f"map info = {{{info}}}\n")
    expected = Affine.translation(500000, 4000000) * Affine.rotation(degrees) * Affine.scale(10, -height)
    expected *= Affine.translation(-150, -100)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "no such folder"))
    assert grid_of(source).almost_equals(expected)

    field = spd.open(source)[..., :4].rename(band="element")
    field = field.assign_coords(element=[name[1:] for name in ELEMENTS])
    for name, result in ("b.img", field), ("map.img", spd.open(source)[..., 0]), ("C2", field):
        spd.save(result, tmp_path / name)
        assert grid_of(tmp_path / name).almost_equals(expected)
    if height == 10 or degrees in (0, 90):  # GDAL shears all others.
        with rasterio.open(tmp_path / "b.img") as file:
            assert file.transform.almost_equals(expected)


@pytest.mark.parametrize(
    ("before", "after", "bands"),
    [("", "spdflow type = cube\n", 5), ("band names = {map}\n", "", 1), ("description = {spdflow 0.2.0}\n", "", 1)],
)
def test_a_rotated_file_of_version_0_2_stays_where_gdal_puts_it(tmp_path, before, after, bands):
    info = "map info = {UTM,1,1,500000,4000000,10,20,33,North,WGS-84,rotation=30}\n"
    path = write_envi(tmp_path / "a.img", before + info + after, CUBE[..., :bands])
    spd.save(spd.open(path), tmp_path / "b.img")
    with rasterio.open(path) as file:
        assert grid_of(path).almost_equals(file.transform)
        assert grid_of(tmp_path / "b.img").almost_equals(file.transform)


def test_one_bad_band_and_the_key_wavelengths(tmp_path):
    with tiff_of(tmp_path / "a.tif") as file:
        file.update_tags(2, bbl=0)
    assert spd.open(tmp_path / "a.tif")["bbl"].values.tolist() == [True, False, True, True, True]
    cube = spd.open(write_envi(tmp_path / "b.img", "Wavelengths = {1, 2, 3, 4, 5}\n"))
    assert cube["wavelength"].values.tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("kinds", [{}, {"kinds": ["???"] * 4}])
def test_nrrds_values_lie_along_the_axis_with_no_direction(tmp_path, rng, axis, kinds):
    tensors = rng.random((6, 6, 6, 6))
    directions = np.insert(np.diag([1.0, 2, 3]), axis, np.nan, axis=0)
    header = {"space": "RAS", "space directions": directions} | kinds
    nrrd.write(str(tmp_path / "a.nrrd"), np.moveaxis(tensors, -1, axis), header)
    field = spd.open(tmp_path / "a.nrrd")
    np.testing.assert_array_equal(field, tensors)
    assert (field.attrs["kind"], field["z"][1]) == ("diffusion", 3)


@pytest.fixture(scope="module")
def cube():
    return spd.simulate.spectra((20, 20), 60).compute()


def signature_at(wavelengths):
    return xr.DataArray(0.1 + wavelengths / 5000, {"wavelength": ("band", wavelengths)}, "band")


@pytest.mark.parametrize("step", [None, 1, 7, 25])
@pytest.mark.parametrize("gaps", [[(1340, 1460), (1790, 1960)], [(930, 970)], [(1340, 1460), (1530, 1700)]])
def test_deleted_rows_of_a_signature_are_as_nan(cube, step, gaps):
    signature = signature_at(np.arange(350.3, 2600, step) if step else cube["wavelength"].values)
    own = signature["wavelength"].values
    is_kept = np.all([(own < low) | (own > high) for low, high in gaps], axis=0)
    expected = spd.detect(cube, "ace", signature=signature.where(is_kept))
    np.testing.assert_allclose(spd.detect(cube, "ace", signature=signature[is_kept][::-1]), expected, atol=1e-6)


@pytest.mark.parametrize(
    "wavelengths",
    [
        1e7 / np.linspace(3800, 33000, 25),
        np.concatenate([np.arange(300, 800, 2), np.arange(800, 2000, 20), np.arange(2000, 2700, 100)]),
        np.array([350, 443, 490, 560, 665, 705, 740, 783, 842, 865, 945, 1375, 1610, 2190, 2600]),
        np.append([350, 2600], np.random.default_rng(0).uniform(350, 2600, 50)),
    ],
)
def test_coarse_or_uneven_signatures_are_interpolated(cube, wavelengths):
    scores = spd.detect(cube, "ace", signature=signature_at(wavelengths))
    assert "does not cover" not in str(scores.attrs.get("notes"))


def test_a_real_library_has_gaps(data):
    spectrum = spd.open(data / "hyperspectral/envi/library_berlin.sli")[0].compute()
    cube = spd.simulate.spectra((20, 20), 120).compute()
    wavelengths = cube["wavelength"].values
    is_water = ((wavelengths > 1330) & (wavelengths < 1450)) | ((wavelengths > 1780) & (wavelengths < 1950))
    target = np.interp(wavelengths, 1000 * spectrum["wavelength"], spectrum / spectrum.max() / 2)
    cube[3, 4] = np.where(is_water, 0, target)
    assert spd.detect(cube, "ace", signature=spectrum / spectrum.max() / 2)[3, 4] > 0.99


@pytest.mark.parametrize(
    ("head", "unit", "scale"),
    [
        ("wavelength,oak,ash\nnm,%,%", "nm", 0.01),
        ("A title\nWavelength,oak,ash\n[µm],[-],[-]", "μm", 1),
        ("x,oak,ash\n(cm-1),1,1", "cm-1", 1),
        ("wavelength,oak,ash\nnanometers,W/m2/sr/nm,W/m2/sr/nm", "nanomet", 1),
        ("wavelength (nm),oak,ash\n,percent,percent", "nm", 0.01),
        ("wavelength (nm),oak,ash\n-,-,-", "nm", 1),
        ("Site,Berlin,2009\nnm,oak,ash", "nm", 1),
    ],
)
def test_a_row_of_units(tmp_path, head, unit, scale):
    (tmp_path / "a.csv").write_text(f"{head}\n40,10,20\n50,30,40\n60,50,60\n", "utf-8")
    spectra = spd.open(tmp_path / "a.csv")
    assert spectra["spectrum"].values.tolist() == ["oak", "ash"]
    assert spectra["wavelength"].attrs["units"] == unit
    np.testing.assert_allclose(spectra, scale * np.array([[10, 30, 50], [20, 40, 60]]))


@pytest.mark.parametrize("suffix", [".img", ".tif"])
@pytest.mark.parametrize(
    "names",
    [["a:b", "a:c"], ["a", "a:b"], ["x,y", "x;y"], ["{é}", "水\n= 2"], [" a", "a"], ["", "%41"], ["\udce9", "b"]],
)
def test_names_survive(tmp_path, suffix, names):
    cube = xr.DataArray(CUBE[..., :2], {"band": names}, ("y", "x", "band"))
    maps = xr.Dataset({name: cube.isel(band=i, drop=True) for i, name in enumerate(names)} | {"all:": cube})
    for stem, result in ("cube", cube), ("maps", maps), ("map", maps[names[1]]):
        spd.save(result, tmp_path / f"{stem}{suffix}")
        assert spd.open(tmp_path / f"{stem}{suffix}").equals(result)
        with rasterio.open(tmp_path / f"{stem}{suffix}") as file:
            assert all(file.descriptions)
    assert spd.open(tmp_path / f"map{suffix}").name == names[1]


def test_a_librarys_names_survive_until_its_header_is_edited(tmp_path):
    library = xr.DataArray(CUBE[0, :2], {"spectrum": ["oak, dry", "oak; dry"]}, ("spectrum", "band"))
    spd.save(library, tmp_path / "a.sli")
    assert spd.open(tmp_path / "a.sli")["spectrum"].values.tolist() == ["oak, dry", "oak; dry"]
    (tmp_path / "a.hdr").write_text((tmp_path / "a.hdr").read_text().replace("{oak;", "{ash;"))
    assert spd.open(tmp_path / "a.sli")["spectrum"].values.tolist() == ["ash; dry", "oak; dry"]


in_latin_1 = pytest.mark.skipif(sys.platform != "linux", reason="Other systems have no such names.")


@in_latin_1
@pytest.mark.parametrize("suffix", [".tif", ".img", ".nrrd", ".nhdr", ""])
def test_a_name_in_latin_1(tmp_path, suffix):
    path = tmp_path / os.fsdecode(b"\xe9t\xe9") / (os.fsdecode(b"caf\xe9") + suffix)
    path.parent.mkdir()
    shape = (6, 5, 4) if suffix in (".nrrd", ".nhdr") else (6, 5)
    field = spd.from_matrices(np.broadcast_to(np.eye(3, dtype="f4" if len(shape) == 3 else "c8"), (*shape, 3, 3)))
    spd.save(field, path)
    np.testing.assert_array_equal(spd.open(path, chunks=2), field)


@in_latin_1
def test_a_tiff_in_latin_1_keeps_its_world_file(tmp_path):
    tiff_of(tmp_path / "a.tif").close()
    (tmp_path / "a.tfw").write_text("2\n0.5\n0.25\n-2\n10\n20\n")
    expected = grid_of(tmp_path / "a.tif")
    for suffix in ".tif", ".tfw":
        (tmp_path / f"a{suffix}").rename(tmp_path / f"\udce9{suffix}")
    assert grid_of(tmp_path / "\udce9.tif").almost_equals(expected)


def test_what_an_envi_header_declares(tmp_path):
    fields = "acquisition time = 2024-01-23T08:47:48Z\ndata units = dB\nband names = {height}\n"
    image = spd.open(write_envi(tmp_path / "a.img", fields, CUBE[..., :1]))
    assert [image.attrs[key] for key in ("acquired", "units", "band_name")] == ["2024-01-23T08:47:48Z", "dB", "height"]


def test_what_a_geotiff_declares(tmp_path):
    with tiff_of(tmp_path / "a.tif") as file:
        file.update_tags(ns="IMAGERY", ACQUISITIONDATETIME="2024-01-23 08:47:48")
        file.update_tags(TIFFTAG_DATETIME="2025:01:01 00:00:00")
        file.set_band_unit(1, "m")
        file.update_tags(2, UNITS="dB")
    cube = spd.open(tmp_path / "a.tif")
    spd.save(cube, tmp_path / "b.tif")
    for each in cube, spd.open(tmp_path / "b.tif"):
        assert each.attrs["acquired"] == "2024-01-23 08:47:48"
        assert each["band_units"].values.tolist() == ["m", "dB", "", "", ""]
        assert "units" not in each.attrs


@pytest.mark.parametrize("suffix", [".dim", ".tif"])
@pytest.mark.parametrize(
    "metadata",
    [
        "<PRODUCT_SCENE_RASTER_START_TIME>02-DEC-2018 06:54:06.200153</PRODUCT_SCENE_RASTER_START_TIME>",
        '<MDATTR name="first_line_time">02-DEC-2018 06:54:06.200153</MDATTR>',
    ],
)
def test_what_snap_declares(tmp_path, suffix, metadata):
    planes = {"height": CUBE[..., 0], "angle": CUBE[..., 1]}
    path = write_snap(tmp_path / f"a{suffix}", planes, {"height": "m", "angle": "deg"}, metadata)
    assert spd.open(path).attrs["acquired"] == "2018-12-02T06:54:06.200153"
    assert spd.open(path)["band_units"].values.tolist() == ["m", "deg"]
    assert spd.open(path, variable="angle").attrs["units"] == "deg"
