"""Files that other programs made are read as they meant them, and ours as we do."""

import shutil

import h5py
import nibabel as nib
import nrrd
import numpy as np
import pyproj
import pytest
import rasterio
import scipy.io
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp

import spdflow as spd
from spdflow.model.cubes import nanometers
from spdflow.model.placement.maps import on_map

CUBE = np.arange(1, 61, dtype=np.int16).reshape(3, 4, 5)
GRID = rasterio.Affine(30, 0, 500_000, 0, -20, 4_000_000)


def envi(folder, more="", content=None, interleave="bip"):
    (folder / "a.img").write_bytes(CUBE.tobytes() if content is None else content)
    header = f"ENVI\nsamples = 4\nlines = 3\nbands = 5\ndata type = 2\ninterleave = {interleave}\nbyte order = 0\n"
    (folder / "a.hdr").write_text(header + more)
    return folder / "a.img"


def place_in_gdal(obj, path):
    spd.save(obj, path, overwrite=True)
    with rasterio.open(path) as file:
        return file.transform, file.crs


@pytest.mark.parametrize(
    ("more", "expected"),
    [
        ("Reflectance Scale Factor = 10000.0", CUBE / 1e4),
        (
            "data gain values = {1,2,3,4,5}\ndata offset values = {1,1,1,1,-9}",
            CUBE * [1, 2, 3, 4, 5] + [1, 1, 1, 1, -9],
        ),
        ("data reflectance gain values = {.5,.5,.5,.5,.5}", CUBE / 2),
        ("data gain values = {.01,.01,.01,.01,.01}\nreflectance scale factor = 100", CUBE / 100),
        ("reflectance scale factor = 10\ndata ignore value = 7", np.where(CUBE == 7, np.nan, CUBE / 10)),
    ],
)
def test_envis_calibration_is_applied_and_survives_saving(tmp_path, more, expected):
    cube = spd.open(envi(tmp_path, more), chunks=2)
    np.testing.assert_allclose(cube.isel(band=slice(3, 5)), expected[..., 3:], rtol=1e-6)
    for name in "b.bil", "b.tif", "b.nc", "b.npy":
        spd.save(cube, tmp_path / name)
        np.testing.assert_allclose(spd.open(tmp_path / name), expected, rtol=1e-6)


@pytest.mark.parametrize(("interleave", "axes"), [("bip", (0, 1, 2)), ("bil", (0, 2, 1)), ("bsq", (2, 0, 1))])
def test_envis_frame_offsets(tmp_path, interleave, axes):
    frames = (b"abc" + b"".join(b"d" + minor.tobytes() for minor in major) + b"ef" for major in CUBE.transpose(axes))
    more = "major frame offsets = {3, 2}\nminor frame offsets = {1, 0}"
    assert np.array_equal(spd.open(envi(tmp_path, more, b"".join(frames), interleave), chunks=2), CUBE)


def test_envi_data_may_be_padded_but_not_too_long(tmp_path):
    assert np.array_equal(spd.open(envi(tmp_path, content=CUBE.tobytes() + bytes(8))), CUBE)
    with pytest.raises(spd.SpdflowError, match="too long"):
        spd.open(envi(tmp_path, content=CUBE.tobytes() * 2))


@pytest.mark.parametrize(
    ("unit", "value"),
    [
        ("Angstroms", 5e3),
        ("Centimeters", 5e-5),
        ("cm", 5e-5),
        ("Meters", 5e-7),
        ("mm", 5e-4),
        ("Wavenumber", 2e4),
        ("GHz", 599584.916),
        ("MHz", 599584916),
    ],
)
def test_every_unit_of_wavelength(tmp_path, unit, value):
    path = envi(tmp_path, f"wavelength units = {unit}\nwavelength = {{{', '.join([str(value)] * 5)}}}")
    np.testing.assert_allclose(nanometers(spd.open(path)), 500)


@pytest.mark.parametrize("how", ["alpha", "internal", "sidecar"])
def test_a_geotiffs_mask(cli, how):
    valid = np.uint8(CUBE[..., 0] > 12) * 255
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=how == "internal"),
        rasterio.open("a.tif", "w", "GTiff", 4, 3, 5 + (how == "alpha"), dtype="uint8") as file,
    ):
        if how == "alpha":
            file.colorinterp = [ColorInterp.gray, *[ColorInterp.undefined] * 4, ColorInterp.alpha]
        file.write(CUBE.transpose(2, 0, 1), [1, 2, 3, 4, 5])
        file.write(valid, 6) if how == "alpha" else file.write_mask(valid)
    np.testing.assert_array_equal(spd.open("a.tif", chunks=2), np.where(valid[..., None], CUBE, np.nan))
    assert "mask" in cli("info", "a.tif")


def test_control_points_follow_a_crop_through_other_formats(cli):
    points = [GroundControlPoint(r, c, 10 + c / 8, 50 - r / 8) for r, c in ((0, 0), (0, 4), (3, 0), (3, 4))]
    with rasterio.open("a.tif", "w", "GTiff", 4, 3, 5, dtype="int16", gcps=points, crs="EPSG:4326") as file:
        file.write(CUBE.transpose(2, 0, 1))
    for name in "b.zarr", "b.img", "b.nc":
        spd.save(spd.open("a.tif")[1:, 2:], name)
        cli("convert", name, "c.tif", "--overwrite")
        with rasterio.open("c.tif") as file:
            assert [(p.row, p.col, p.x, p.y) for p in file.gcps[0]] == [
                (p.row - 1, p.col - 2, p.x, p.y) for p in points
            ]
            assert file.gcps[1] == "EPSG:4326"


def test_rpcs_and_a_swaths_latitudes_become_control_points(cli):
    one, east, north = np.eye(20)[:3].tolist()
    rpcs = rasterio.rpc.RPC(100, 1, 50, -1, one, north, 0, 8, 10, 1, one, east, 0, 8)
    with rasterio.open("a.tif", "w", "GTiff", 4, 3, 5, dtype="int16", rpcs=rpcs) as file:
        file.write(CUBE.transpose(2, 0, 1))
    rows, columns = np.indices((3, 4)) / 8
    xr.DataArray(
        CUBE, {"lat": (("row", "col"), 50 - rows), "lon": (("row", "col"), 10 + columns)}, ("row", "col", "band")
    ).to_netcdf("a.nc")
    for name in "a.tif", "a.nc":
        cli("convert", name, "b.tif", "--overwrite", "--chunks", "2")
        with rasterio.open("b.tif") as file:
            row, column, x, y = np.array([(p.row, p.col, p.x, p.y) for p in file.gcps[0]]).T
        np.testing.assert_allclose([x, y], [10 + (column - 0.5) / 8, 50 - (row - 0.5) / 8], atol=0.01)


def test_nifti_pairs_timing_and_nrrds_units(cli):
    pair = nib.Nifti1Pair(CUBE[..., None] * np.ones(7, "f4"), np.diag([2.0, 2, 2, 1]))
    pair.header.set_zooms((2, 2, 2, 8.5))
    nib.save(pair, "p.img")
    for name in "p.img", "p.hdr":
        cli("convert", name, "q.nii", "--overwrite")
        assert np.array_equal(nib.load("q.nii").dataobj, pair.dataobj)
        assert nib.load("q.nii").header.get_zooms() == (2, 2, 2, 8.5)
    nrrd.write("a.nrrd", CUBE, {"space": "RAS", "space directions": 50 * np.eye(3), "space units": ["microns"] * 3})
    cli("convert", "a.nrrd", "a.nii")
    np.testing.assert_allclose(nib.load("a.nii").header.get_zooms(), 0.05)
    assert nib.load("a.nii").header.get_xyzt_units()[0] == "mm"


def cf_cube(y="lat", x="lon", band="wl", **attrs):
    coords = {
        y: [50.5, 49.5, 48.5],
        x: [10.25, 10.75, 11.25, 11.75],
        band: (band, np.arange(5) * 100 + 400, {"units": "nm", "standard_name": "radiation_wavelength"}),
    }
    return xr.DataArray(CUBE, coords, (y, x, band), "radiance", attrs)


@pytest.mark.parametrize("name", ["a.nc", "a.zarr", "a.h5", "classic.nc"])
@pytest.mark.parametrize("form", ["plain", "swapped", "group", "mapping"])
def test_cf_files_lie_where_they_say(tmp_path, name, form):
    dataset, crs, scale = cf_cube(valid_min=np.int16(3), scale_factor=0.5).to_dataset(), "EPSG:4326", 1
    if form == "mapping":
        crs = "EPSG:32633"
        mapping = {k: v for k, v in pyproj.CRS(crs).to_cf().items() if k != "crs_wkt"}
        dataset = dataset.rename(lat="north", lon="east", wl="layer").assign(utm=((), 0, mapping))
        dataset["radiance"].attrs["grid_mapping"], scale = "utm", 1000
        dataset["north"].attrs, dataset["east"].attrs = ({"axis": axis, "units": "km"} for axis in "YX")
    dataset = dataset.transpose("wl", "lon", "lat") if form == "swapped" else dataset
    options = {"group": "data/level2"} if form == "group" and name != "classic.nc" else {}
    path, engine = tmp_path / name, "scipy" if name == "classic.nc" else "h5netcdf"
    dataset.to_zarr(path, **options) if name == "a.zarr" else dataset.to_netcdf(path, engine=engine, **options)
    cube = spd.open(path, chunks=2)
    assert nanometers(cube).tolist() == [400, 500, 600, 700, 800]
    transform, found = place_in_gdal(cube, tmp_path / "b.tif")
    assert transform.almost_equals(rasterio.Affine.scale(scale) * rasterio.Affine(0.5, 0, 10, 0, -1, 51))
    assert found.to_epsg() == int(crs[5:])
    np.testing.assert_array_equal(spd.open(tmp_path / "b.tif"), np.where(CUBE < 3, np.nan, CUBE / 2))


def test_a_rotated_grid_that_xarray_saved_stays_rotated(tmp_path):
    grid = GRID * rasterio.Affine.rotation(30)
    on_map(xr.DataArray(CUBE, dims=("y", "x", "band")), {"transform": list(grid)[:6], "crs": "EPSG:32633"}).to_netcdf(
        tmp_path / "a.nc"
    )
    assert place_in_gdal(spd.open(tmp_path / "a.nc"), tmp_path / "a.tif")[0].almost_equals(grid)


def test_snaps_channels_in_netcdf_keep_their_zeros(tmp_path):
    parts = {
        name: (("y", "x"), CUBE[..., e].astype("f4") - 1, {"_FillValue": 0})
        for e, name in enumerate(["i_IW1_VV", "q_IW1_VV", "i_IW1_VH", "q_IW1_VH"])
    }
    xr.Dataset(parts).to_netcdf(tmp_path / "a.nc")
    assert np.array_equal(spd.open(tmp_path / "a.nc").sel(band="VV"), CUBE[..., 0] - 1 + 1j * (CUBE[..., 1] - 1))


def test_a_masked_label_is_no_label(cli):
    spd.save(spd.simulate.spectra((20, 20)), "cube.npy")
    with rasterio.open("labels.tif", "w", "GTiff", 20, 20, 1, dtype="uint8") as file:
        file.write(np.ones((1, 20, 20), "u1"))
        file.write_mask(np.tile(np.arange(20) < 5, (20, 1)))
    assert spd.shrinkage(spd.open("cube.npy"), by="labels.tif")["pixels"].values.tolist() == [100]


def test_several_candidates_are_listed_and_one_is_chosen(cli):
    xr.Dataset({"radiance": cf_cube(), "reflectance": cf_cube() * 2}).to_netcdf("a.nc")
    scipy.io.savemat(
        "a.mat",
        {"radiance": CUBE, "reflectance": CUBE * 2, "truth": CUBE[..., 0], "wavelength": np.arange(5) * 100 + 400},
    )
    for name in "a.nc", "a.mat":
        assert "radiance (3×4×5), reflectance" in cli.refuses("info", name)
        assert "reflectance" in cli.refuses("info", name, "--variable", "albedo")
        cli(
            "convert",
            name,
            "b.npy",
            "--variable",
            "reflectance",
            "--wavelengths",
            "450,700",
            "--nodata",
            "4",
            "--overwrite",
        )
        np.testing.assert_array_equal(np.load("b.npy"), np.where(CUBE == 2, np.nan, CUBE * 2)[..., 1:4])
    assert "has one" in cli.refuses("info", "b.npy", "--variable", "radiance")


def test_arrays_that_name_no_axes(tmp_path):
    for version in 2, 3:
        zarr.create_array(tmp_path / f"bare{version}.zarr", data=CUBE, chunks=(2, 2, 5), zarr_format=version)
    zarr.open_group(tmp_path / "group.zarr").create_array("scene/cube", data=CUBE)
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:
        file.create_dataset("cube", data=CUBE.T).attrs["MATLAB_class"] = np.bytes_("int16")
    for path in tmp_path.iterdir():
        xr.testing.assert_equal(spd.open(path, chunks=2), xr.DataArray(CUBE, dims=("y", "x", "band")))


def test_kind_and_frame_overrule_the_file(cli, tmp_path):
    field = spd.covariance(spd.simulate.radar((6, 6)), window=3)
    np.save("planes.npy", field.values)
    assert np.array_equal(spd.to_matrices(spd.open("planes.npy", kind="radar-coherency")), spd.to_matrices(field))
    assert "9 bands" in cli.refuses("info", "planes.npy", "--kind", "diffusion")
    turned = np.eye(4)[[1, 0, 2, 3]]
    nib.save(nib.Nifti1Image(np.tile(np.float32([3, 0, 0, 2, 0, 1]), (4, 4, 4, 1)), turned), "t.nii")
    for frame, diagonal in ("world", [3, 2, 1]), ("voxel", [2, 3, 1]):
        cli("convert", "t.nii", "m.nii", "--order", "fsl", "--frame", frame, "--convention", "mrtrix", "--overwrite")
        assert nib.load("m.nii").dataobj[0, 0, 0, :3].tolist() == diagonal
    (tmp_path / "t.mif").touch()
    assert "mrconvert" in cli.refuses("info", "t.mif")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("400,5 0,25\n410,5 0,5\n420 1\n", [0.25, 0.5, 1]),
        ("400, 0.25\n410, 0.5\n420, -1.23e34\n", [0.25, 0.5, np.nan]),
        ("Wavelength (nm);Reflectance (%)\n400;25\n410;50\n420;100\n", [0.25, 0.5, 1]),
        ("wavelength,clay 50%\n400,25\n410,50\n420,100\n", [25, 50, 100]),
        ('900,1\n950,2\n"1,250",3\n', "thousands"),
        ("900;1\n950;2\n1.250;3\n", "thousands"),
    ],
)
def test_numbers_in_text(tmp_path, text, expected):
    (tmp_path / "a.txt").write_text(text)
    if isinstance(expected, str):
        with pytest.raises(spd.SpdflowError, match=expected):
            spd.open(tmp_path / "a.txt")
    else:
        np.testing.assert_array_equal(spd.open(tmp_path / "a.txt")[0], expected)


def test_a_name_that_is_not_there_gets_the_nearest():
    cube = spd.simulate.spectra((8, 8))
    names = [*(f"Mineral {i}" for i in range(480)), "Kaolinite CM9 BECKb AREF"]
    library = xr.DataArray(np.ones((481, cube.sizes["band"])), {"spectrum": names}, ("spectrum", "band"))
    with pytest.raises(spd.SpdflowError, match="include: Kaolinite CM9"):
        spd.detect(cube, "ace", signature=library, signature_name="Kaolinite")


def test_snaps_three_formats_are_one_field(data, tmp_path):
    folder = data / "polsar/snap_sentinel1"
    with rasterio.open(folder / "slc.tif") as file:
        planes, transform = file.read().transpose(1, 2, 0), file.transform
    for name in "slc.dim", "slc.tif", "slc.nc":
        field = spd.open(folder / name)
        assert np.array_equal(field, planes)
        assert field.attrs["kind"] == "radar-covariance"
        found, crs = place_in_gdal(field, tmp_path / "a.tif")
        assert found.almost_equals(transform, 1e-9)
        assert crs.to_epsg() == 4326
    spd.save(spd.open(folder / "slc.dim"), tmp_path / "C2")
    assert "pp2" in (tmp_path / "C2/config.txt").read_text()


def test_a_snap_stack_opens_by_date(tmp_path):
    field = spd.covariance(spd.simulate.radar((6, 4)), window=3).values
    names, bands = spd.covariance(spd.simulate.radar((6, 4)), window=3)["element"].values, ""
    (tmp_path / "s.data").mkdir()
    for gain, suffix in (1, "mst_02Dec2018"), (2, "slv1_14Dec2018"):
        for e, name in enumerate(f"C{name}_{suffix}" for name in names):
            (gain * field[..., e]).astype(">f4").tofile(tmp_path / f"s.data/{name}.img")
            (tmp_path / f"s.data/{name}.hdr").write_text("ENVI\nsamples=4\nlines=6\ndata type=4\nbyte order=1\n")
            bands += f"<Spectral_Band_Info><BAND_NAME>{name}</BAND_NAME></Spectral_Band_Info>"
    (tmp_path / "s.data/tie_point_grids").mkdir()
    sizes = {"NCOLS": 2, "NROWS": 2, "OFFSET_X": 0.5, "OFFSET_Y": 0.5, "STEP_X": 3, "STEP_Y": 5}
    for name, degrees in ("latitude", [51, 51, 50, 50]), ("longitude", [7, 8, 7, 8]):
        np.array(degrees, ">f4").tofile(tmp_path / f"s.data/tie_point_grids/{name}.img")
        fields = "".join(f"<{key}>{value}</{key}>" for key, value in (sizes | {"TIE_POINT_GRID_NAME": name}).items())
        bands += f"<Tie_Point_Grid_Info>{fields}</Tie_Point_Grid_Info>"
    (tmp_path / "s.dim").write_text(f"<Dimap_Document>{bands}</Dimap_Document>")
    assert np.array_equal(spd.open(tmp_path / "s.dim").sel(time="2018-12-14"), 2 * field)
    assert np.array_equal(spd.open(tmp_path / "s.dim", variable="mst_02Dec2018"), field)
    assert spd.open(tmp_path / "s.dim").attrs["gcps"][5:10] == [0.5, 3.5, 8, 51, 0]


@pytest.mark.parametrize(("files", "pair"), [(("s11", "s21"), "pp1"), (("s22", "s12"), "pp2"), (("s11", "s22"), "pp3")])
def test_dual_pol_single_look_folders(cli, tmp_path, rng, files, pair):
    channels = rng.standard_normal((2, 3, 4, 2), "f4").view("c8")[..., 0]
    (tmp_path / "S").mkdir()
    (tmp_path / "S/config.txt").write_text(f"Nrow\n3\n---\nNcol\n4\n---\nPolarType\n{pair}\n")
    for name, channel in zip(files, channels, strict=True):
        channel.tofile(f"S/{name}.bin")
    cli("covariance", "S", "C2", "--window", "1")
    assert pair in (tmp_path / "C2/config.txt").read_text()
    np.testing.assert_allclose(np.fromfile("C2/C11.bin", "f4"), abs(channels[0].ravel()) ** 2, rtol=1e-5)


def test_nisars_mask_and_frequencies(data, tmp_path):
    with h5py.File(path := data / "polsar/nisar/gslc_quad.h5") as file:
        group = {key: item[()] for key, item in file["science/LSAR/GSLC/grids/frequencyA"].items()}
    cube = spd.open(path, chunks=100)
    np.testing.assert_array_equal(cube.sel(band="VH"), np.where(group["mask"] == 1, group["VH"], np.nan))
    transform, crs = place_in_gdal(cube, tmp_path / "a.tif")
    assert (transform * (0.5, 0.5), crs.to_epsg()) == ((group["xCoordinates"][0], group["yCoordinates"][0]), 32719)
    assert spd.open(data / "polsar/nisar/SanAnd_129.h5", variable="B").shape == (150, 50, 1)


def test_emit_lies_where_its_pixels_were_seen(data, tmp_path):
    shutil.copyfile(next(data.glob("hyperspectral/sensors/EMIT*")), path := tmp_path / "emit.nc")
    with h5py.File(path, "r+") as file:
        file["obs"][..., :2] = np.stack([file["location/lon"][()], file["location/lat"][()]], axis=-1)
        file["sensor_band_parameters/wavelengths"] = np.arange(11) * 100.0 + 400
        file["sensor_band_parameters/good_wavelengths"] = np.uint8(np.arange(11) != 4)
    cube = spd.open(path, chunks=100)
    assert (nanometers(cube)[-1], int(cube["bbl"].sum())) == (1400, 10)
    transform, _ = place_in_gdal(cube, tmp_path / "a.tif")
    centers = np.stack(transform * tuple(np.indices(cube.shape[:2])[::-1] + 0.5), axis=-1)
    assert np.nanmedian(abs(cube.values[..., :2] - centers)) < transform.a / 2
    spd.save(swath := spd.open(path, variable="swath")[50:], tmp_path / "swath.tif")
    with rasterio.open(tmp_path / "swath.tif") as file:
        point = file.gcps[0][40]
    assert (point.x, point.y) == pytest.approx(swath[int(point.row), int(point.col), :2].values)


def test_neon_and_ecostress(data, tmp_path):
    with h5py.File(path := data / "hyperspectral/sensors/neon.h5") as file:
        np.testing.assert_allclose(spd.open(path), file["SJER/Reflectance/Reflectance_Data"][()] / 1e4, rtol=1e-6)
    assert place_in_gdal(spd.open(path), tmp_path / "a.tif") == (
        rasterio.Affine(1, 0, 257000, 0, -1, 4112000),
        "EPSG:32611",
    )
    concrete = spd.open(data / "hyperspectral/signatures/ecostress.spectrum.txt")
    assert (nanometers(concrete)[0], float(concrete[0, 0])) == pytest.approx((300, 0.0882))


@settings(max_examples=150)
@given(
    st.sampled_from([".zarr", ".nc", ".tif", ".img", ".bip", ".npy", ".nii", ".nrrd", ""]),
    st.sampled_from(["u1", "i1", ">i2", "<u2", ">i4", "i8", "f2", ">f4", "<f4", ">f8", ">c8"]),
    st.sampled_from(["map", "cube", "radar-coherency", "diffusion"]),
    st.sampled_from([None, 7]),
    st.sampled_from([None, GRID, GRID * rasterio.Affine.rotation(30), GRID * rasterio.Affine.scale(1, -1)]),
    st.sampled_from([0, 1, 3, 3, 3]),
)
def test_what_is_saved_opens_the_same_or_was_refused(tmp_path_factory, suffix, dtype, form, nodata, grid, rows):
    if form in ("map", "cube"):
        array = (
            xr.DataArray(CUBE, dims=("y", "x", "band"))
            if form == "cube"
            else xr.DataArray(CUBE[..., 1], dims=("y", "x"))
        )
    else:
        matrices = CUBE[..., :3, None] * CUBE[..., None, :3] % 5 + 9 * np.eye(
            3, dtype="f4" if form == "diffusion" else "c8"
        )
        array, dtype = spd.from_matrices(matrices, kind=form), dtype if "f" in dtype else ">f4"
    array = array.copy(data=array.values.astype(dtype)).assign_attrs({"nodata": nodata} if nodata else {})
    array = on_map(array, {"transform": list(grid)[:6], "crs": "EPSG:32633"} if grid else {})[:rows]
    path = tmp_path_factory.mktemp("saved") / f"a{suffix}"
    try:
        spd.save(array, path)
    except spd.SpdflowError:
        assert not list(path.parent.iterdir())
        assert suffix not in (".zarr", ".nc")
        assert suffix != ".tif" or not rows
        return
    if not rows:
        return
    back = spd.open(path, **{"order": "ants"} if (suffix, form) == (".nii", "diffusion") else {})
    if (suffix, form) == (".npy", "radar-coherency"):  # It becomes C3, with the same power.
        np.testing.assert_allclose(back[..., [0, 5, 8]].sum("element"), array[..., [0, 5, 8]].sum("element"), 1e-3)
        return
    expected = np.where(array.values == nodata, np.nan, array.values)
    if suffix == ".nii" and form != "diffusion":
        np.testing.assert_array_equal(np.squeeze(nib.load(path).dataobj), np.squeeze(expected))
    np.testing.assert_array_equal(np.squeeze(back), np.squeeze(expected))
    if suffix in (".zarr", ".nc", ".tif") and dtype != "f2" and nodata is None:
        assert back.dtype == np.dtype(dtype).newbyteorder("=")
    if suffix not in (".npy", ".nii"):
        assert back.attrs.get("kind") == array.attrs.get("kind")
    is_beyond_gdal = suffix == ".nc" and ("c" in dtype or rows == 1)
    if grid and suffix in (".nc", ".tif", ".img") and not is_beyond_gdal:
        with rasterio.open(path) as file:
            assert file.transform.almost_equals(grid) or (
                suffix == ".nc" and (file.transform * rasterio.Affine(1, 0, 0, 0, -1, rows)).almost_equals(grid)
            )
            assert file.crs.to_epsg() == 32633
            assert nodata is None or file.nodata == nodata
            seen = file.read().transpose(1, 2, 0)[:: 1 if file.transform.almost_equals(grid) else -1]
            assert np.array_equal(np.squeeze(seen), np.squeeze(array.values))
    if grid and suffix in (".zarr", ".nc"):
        assert place_in_gdal(back, path.with_name("b.tif"))[0].almost_equals(grid)


@pytest.mark.parametrize("name", ["slc.dim", "slc.tif"])
def test_alpha_is_measured_from_the_co_polarized_channel(data, name):
    field = spd.smooth(spd.open(data / "polsar/snap_sentinel1" / name), window=3)
    swapped = spd.from_matrices(spd.to_matrices(field).values[..., ::-1, ::-1])
    np.testing.assert_allclose(spd.features(field)["alpha"], spd.features(swapped)["alpha"], atol=1e-2)
    assert spd.features(field)["alpha"].compute().median() < 30


def test_the_bands_in_a_signatures_gap_are_left_out():
    cube = spd.simulate.spectra((20, 20)).compute()
    gap = (np.arange(cube.sizes["band"]) // 5) == 2
    signature = cube[3, 4].where(~gap).assign_coords(wavelength=cube["wavelength"] + 0.2)
    expected = spd.detect(cube[..., ~gap], "ace", signature=signature[~gap])
    np.testing.assert_allclose(spd.detect(cube, "ace", signature=signature), expected, atol=1e-5)
