"""Hyperspectral products, built small in the layouts that their makers describe."""

import pickle
from dataclasses import dataclass
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pytest
import rasterio

import spdflow as spd
from spdflow.blocks.recipes import files_read_by
from spdflow.errors import SpdflowError, SpdflowWarning

ROWS, COLUMNS, BANDS = 24, 31, 10
ANOMALY = (7, 19)
MISSING = (2, 3)
WAVELENGTHS = np.array([420.0, 510, 640, 780, 930, 960, 975, 1240, 1650, 2200])
FWHM = np.linspace(6, 10.5, BANDS)
GRID = rasterio.Affine(30, 0, 570300, 0, -30, 3555450)
ROW, COLUMN = np.indices((ROWS, COLUMNS))
LAT = 40 - 0.01 * ROW + 0.002 * COLUMN
LON = 12 + 0.01 * COLUMN + 0.003 * ROW
DATE = "2025-02-05T17:58:45"


@dataclass
class Product:
    """A file, and what opening it must give."""

    path: Path
    values: np.ndarray
    epsg: int | None = None  # None for a swath.
    fwhm: np.ndarray | None = None
    units: str | None = None


def scene():
    """Return counts (rows, columns, bands), with one pixel that is unlike the rest."""
    counts = np.random.default_rng(0).normal(2000 + 150 * np.arange(BANDS), 40, (ROWS, COLUMNS, BANDS))
    counts[ANOMALY] += 600 * (-1) ** np.arange(BANDS)
    return counts.round()


def without_missing(values):
    values = values.astype(float)
    values[MISSING] = np.nan
    return values


def tanager(folder, *, ortho=True, name="surface_reflectance"):
    values = np.float32(scene() / 1e4)
    stored = values.copy()
    stored[5, 5, 4] = -9999
    mask = np.zeros((ROWS, COLUMNS), "u1")
    mask[MISSING] = 1
    mask[0, 0] = 255
    start = np.datetime64(DATE).astype(float)
    with h5py.File(folder / "scene.h5", "w") as file:
        group = file.create_group("HDFEOS/GRIDS/HYP" if ortho else "HDFEOS/SWATHS/HYP")
        group.attrs["strip_id"] = "20250205_175801_00_4001_strip"
        fields = group.create_group("Data Fields")
        cube = fields.create_dataset(name, data=stored.transpose(2, 0, 1), chunks=(5, 8, 16), compression="gzip")
        cube.attrs.update(wavelengths=WAVELENGTHS, fwhm=FWHM, _FillValue=np.float32(-9999), Unit="a unit")
        if name == "surface_reflectance":
            cube.attrs["good_wavelengths"] = np.uint8(np.arange(BANDS) != 8)
            fields["surface_reflectance_uncertainty"] = np.full(cube.shape, 0.25, "f4")
        fields["nodata_pixels"] = mask
        fields["beta_cloud_mask"] = np.uint8(ROW > 20)
        if ortho:
            group.attrs["epsg_code"] = 32613
            fields["time"] = np.where(mask, -9999, start + 0.005 * ROW)
            right, bottom = GRID.c + 30 * COLUMNS, GRID.f - 30 * ROWS
            file["HDFEOS INFORMATION/StructMetadata.0"] = np.bytes_(
                f'GROUP=GridStructure\n\tGROUP=GRID_1\n\t\tGridName="HYP"\n\t\tXDim={COLUMNS}\n\t\tYDim={ROWS}\n'
                f"\t\tUpperLeftPointMtrs=({GRID.c:.2f},{GRID.f:.2f})\n\t\tLowerRightMtrs=({right:.2f},{bottom:.2f})\n"
                "\t\tProjection=HE5_GCTP_UTM\n\t\tZoneCode=13\n\tEND_GROUP=GRID_1\nEND_GROUP=GridStructure\nEND\n"
            )
        else:
            group["Geolocation Fields/Latitude"] = LAT
            group["Geolocation Fields/Longitude"] = LON
            group["Geolocation Fields/Time"] = start + 0.005 * np.arange(ROWS)
    values[5, 5, 4] = values[0, 0] = np.nan
    return Product(folder / "scene.h5", without_missing(values), 32613 if ortho else None, FWHM, "a unit")


def prisma(folder, level="L2D"):
    counts = scene()
    counts[MISSING] = 0
    counts[9, 9, 8] = 0  # Dark, and not missing.
    values = np.empty(counts.shape)
    # The detectors overlap. Each has the longest wavelength first, and -1 is a band that is not in use.
    detectors = {"Vnir": ([-1, -1, 6, 4, 3, 2, 1, 0], 100.0, 0.5), "Swir": ([9, 8, 7, 5, -1], 250.0, 0.125)}
    with h5py.File(folder / "scene.he5", "w") as file:
        swath = file.create_group(f"HDFEOS/SWATHS/PRS_{level}_HCO")
        file.attrs["Product_StartTime"] = np.bytes_(f"{DATE}.123456")
        for label, (bands, scale, offset) in detectors.items():
            in_use = np.array(bands) >= 0
            own = np.array(bands)[in_use]
            stored = np.uint16(np.where(in_use, counts[..., bands], 77))
            swath[f"Data Fields/{label.upper()}_Cube"] = stored.transpose(0, 2, 1)
            file.attrs[f"List_Cw_{label}"] = np.float32(WAVELENGTHS[bands] * in_use)
            file.attrs[f"List_Fwhm_{label}"] = np.float32(FWHM[bands] * in_use)
            file.attrs[f"List_Cw_{label}_Flags"] = np.uint8(in_use)
            if level == "L1":
                file.attrs.update({f"ScaleFactor_{label}": scale, f"Offset_{label}": offset})
                values[..., own] = counts[..., own] / scale - offset
            else:
                file.attrs.update({f"L2Scale{label}Min": offset, f"L2Scale{label}Max": scale})
                values[..., own] = offset + counts[..., own] * (scale - offset) / 65535
        for suffix in ("_VNIR", "_SWIR") if level == "L1" else ("",):
            swath[f"Geolocation Fields/Latitude{suffix}"] = np.float32(LAT)
            swath[f"Geolocation Fields/Longitude{suffix}"] = np.float32(LON)
        if level == "L2D":
            file.attrs["Epsg_Code"] = np.uint32(32733)
            for corner, (row, column) in {"UL": (0, 0), "LR": (ROWS - 1, COLUMNS - 1)}.items():
                x, y = rasterio.transform.xy(GRID, row, column)
                file.attrs[f"Product_{corner}corner_easting"] = np.float32(x)
                file.attrs[f"Product_{corner}corner_northing"] = np.float32(y)
    units = "W m-2 sr-1 um-1" if level in ("L1", "L2B") else None
    return Product(folder / "scene.he5", without_missing(values), 32733 if level == "L2D" else None, FWHM, units)


def add_variable(group, name, dims, data, **attrs):
    variable = group.create_variable(name, dims, data=data, fillvalue=data.dtype.type(-32767))
    variable.attrs.update(attrs)


def pace_level_2(folder, *, version="3.1", name="Rrs"):
    stored = np.int16(scene())
    stored[MISSING] = -32767
    stored[5, 5, 4] = 25001
    pixels = ("number_of_lines", "pixels_per_line")
    packing = {"scale_factor": np.float32(2e-6), "add_offset": np.float32(0.05), "units": "sr^-1"}
    limits = {"valid_min": np.int16(-30000), "valid_max": np.int16(25000)}
    with h5netcdf.File(folder / "scene.nc", "w") as file:
        file.attrs.update(instrument="OCI", time_coverage_start=f"{DATE}.132Z")
        file.dimensions = {pixels[0]: ROWS, pixels[1]: COLUMNS, "wavelength_3d": BANDS, "pixel_control_points": COLUMNS}
        parameters = file.create_group("sensor_band_parameters")
        parameters.dimensions = {"wavelength": BANDS + 4}
        add_variable(parameters, "wavelength", ("wavelength",), np.arange(BANDS + 4, dtype="i4") + 315)
        fields = file.create_group("geophysical_data")
        if version == "3.2":
            band_dim = "wavelength"
            fields.dimensions = {band_dim: BANDS}
            add_variable(fields, band_dim, (band_dim,), np.float32(WAVELENGTHS))
            add_variable(parameters, "wavelength_3d", ("wavelength_3d",), np.int32(WAVELENGTHS + 1))
        else:
            band_dim = "wavelength_3d"
            add_variable(parameters, band_dim, (band_dim,), np.int32(WAVELENGTHS))
        add_variable(fields, name, (*pixels, band_dim), stored, **packing, **limits)
        add_variable(fields, f"{name}_unc", (*pixels, band_dim), np.zeros_like(stored), **packing)
        add_variable(fields, "l2_flags", pixels, np.int32(ROW > 20))
        navigation = file.create_group("navigation_data")
        located = (pixels[0], "pixel_control_points") if version == "1" else pixels
        add_variable(navigation, "latitude", located, np.float32(LAT))
        add_variable(navigation, "longitude", located, np.float32(LON))
    values = without_missing(stored * 2e-6 + 0.05)
    values[5, 5, 4] = np.nan
    return Product(folder / "scene.nc", values, units="sr^-1")


def pace_level_1(folder):
    stored = np.float32(scene() / 1e4)
    stored[MISSING] = -32767
    with h5netcdf.File(folder / "scene.nc", "w") as file:
        file.attrs.update(instrument="OCI", time_coverage_start=f"{DATE}.132Z")
        file.dimensions = {"scans": ROWS, "pixels": COLUMNS}
        parameters = file.create_group("sensor_band_parameters")
        fields = file.create_group("observation_data")
        for plane, bands in {"blue": [0, 1, 3], "red": [2, 4, 5, 6], "SWIR": [7, 8, 9]}.items():
            dim = f"{plane}_bands"
            file.dimensions[dim] = len(bands)
            add_variable(parameters, f"{plane}_wavelength", (dim,), np.float32(WAVELENGTHS[bands]))
            add_variable(fields, f"rhot_{plane}", (dim, "scans", "pixels"), stored[..., bands].transpose(2, 0, 1))
        add_variable(parameters, "SWIR_bandpass", ("SWIR_bands",), np.float32(FWHM[7:]))
        geolocation = file.create_group("geolocation_data")
        add_variable(geolocation, "latitude", ("scans", "pixels"), np.float32(LAT))
        add_variable(geolocation, "longitude", ("scans", "pixels"), np.float32(LON))
    return Product(folder / "scene.nc", without_missing(stored))


ENMAP = "ENMAP01-____L1C-DT0000001867_008_V010302"
GAINS = np.linspace(1e-5, 3e-5, BANDS)
OFFSETS = np.linspace(0.04, 0.001, BANDS)


def enmap_metadata(path, *, level="L1C", background=0, offsets=OFFSETS):
    bands = "".join(
        f'<bandID number="{i + 1}"><wavelengthCenterOfBand>{WAVELENGTHS[i]}</wavelengthCenterOfBand>'
        f"<FWHMOfBand>{FWHM[i]}</FWHMOfBand><GainOfBand>{GAINS[i]}</GainOfBand>"
        f"<OffsetOfBand>{offsets[i]}</OffsetOfBand></bandID>"
        for i in range(BANDS)
    )
    statistics = "".join(
        f'<bandID number="{i + 1}"><mean>{-1000000 if i == 8 else 1200}</mean></bandID>' for i in range(BANDS)
    )
    path.write_text(
        f'<?xml version="1.0" encoding="UTF-8"?>\n<level_X><base><level>{level}</level>'
        f"<temporalCoverage><startTime>{DATE}.123456Z</startTime></temporalCoverage></base>"
        f"<specific><backgroundValue>{background}</backgroundValue><numberOfVNIRBands>6</numberOfVNIRBands>"
        f"<numberOfSWIRBands>4</numberOfSWIRBands><bandCharacterisation>{bands}</bandCharacterisation></specific>"
        f"<product><bandStatistics>{statistics}</bandStatistics></product></level_X>"
    )
    return path


def write_image(path, stored, *, scales=None, offsets=None, nodata=None):
    suffix = path.suffix[1:].lower()
    layout = {"driver": "ENVI", "interleave": suffix} if suffix in ("bsq", "bil", "bip") else {"driver": "GTiff"}
    size = {"height": ROWS, "width": COLUMNS, "count": stored.shape[2], "dtype": stored.dtype}
    with rasterio.open(path, "w", **layout, **size, transform=GRID, crs="EPSG:32633", nodata=nodata) as file:
        file.write(stored.transpose(2, 0, 1))
        if scales is not None:
            file.scales = scales
            file.offsets = offsets
    return path


def enmap(folder, image="SPECTRAL_IMAGE.TIF", *, level="L1C", is_scaled=False, offsets=OFFSETS, nodata=None):
    background = -32768 if level == "L2A" else 0
    stored = scene().astype("i2" if level == "L2A" else "u2")
    stored[MISSING] = background if nodata is None else nodata
    enmap_metadata(folder / f"{ENMAP}-METADATA.XML", level=level, background=background, offsets=offsets)
    scaling = {"scales": GAINS, "offsets": offsets} if is_scaled else {}
    path = write_image(folder / f"{ENMAP}-{image}", stored, nodata=nodata, **scaling)
    units = None if level == "L2A" else "W m-2 sr-1 nm-1"
    return Product(path, without_missing(stored * GAINS + offsets), 32633, FWHM, units)


PRODUCTS = {
    "Tanager ortho reflectance": tanager,
    "Tanager basic radiance": lambda folder: tanager(folder, ortho=False, name="toa_radiance"),
    "PRISMA L1": lambda folder: prisma(folder, "L1"),
    "PRISMA L2B": lambda folder: prisma(folder, "L2B"),
    "PRISMA L2C": lambda folder: prisma(folder, "L2C"),
    "PRISMA L2D": prisma,
    "PACE 1": lambda folder: pace_level_2(folder, version="1"),
    "PACE 3.1 SFREFL": lambda folder: pace_level_2(folder, name="rhos"),
    "PACE 3.2 AOP": lambda folder: pace_level_2(folder, version="3.2"),
    "PACE L1B": pace_level_1,
    "EnMAP L1C": enmap,
    "EnMAP L2A COG": lambda folder: enmap(folder, "SPECTRAL_IMAGE_COG.tiff", level="L2A", nodata=-32768),
    "EnMAP BIL": lambda folder: enmap(folder, "SPECTRAL_IMAGE.BIL"),
}


@pytest.fixture(params=PRODUCTS)
def product(request, tmp_path):
    return PRODUCTS[request.param](tmp_path)


def assert_values(cube, expected):
    np.testing.assert_allclose(cube.values, expected, rtol=2e-6)


def test_a_product_opens_lazily_with_its_meaning(product, no_compute):
    with no_compute():
        cube = spd.open(product.path, chunks=10)
    assert (cube.dims, cube.dtype) == (("y", "x", "band"), np.float32)
    assert_values(cube, product.values)
    assert_values(cube[3:17:2, 11:, 2:7], product.values[3:17:2, 11:, 2:7])
    assert_values(pickle.loads(pickle.dumps(cube)), product.values)
    np.testing.assert_allclose(cube["wavelength"], WAVELENGTHS)
    assert cube["wavelength"].attrs == {"units": "nm"}
    if product.fwhm is None:
        assert "fwhm" not in cube.coords
    else:
        np.testing.assert_allclose(cube["fwhm"], product.fwhm)
    assert cube.attrs.get("units") == product.units
    assert cube.attrs["acquired"].startswith(DATE)
    if product.epsg is None:
        assert cube["lat"].chunks == cube["lon"].chunks == cube.chunks[:2]


def test_an_anomaly_is_found_and_saved_where_it_lies(product, tmp_path):
    spd.save(spd.detect(spd.open(product.path, chunks=16)), tmp_path / "scores.tif")
    with rasterio.open(tmp_path / "scores.tif") as file:
        scores = file.read(1)
        assert np.isnan(scores[MISSING])
        scores[9, 9] = 0  # The dark band of PRISMA's scene.
        assert np.unravel_index(np.nanargmax(scores), scores.shape) == ANOMALY
        if product.epsg is not None:
            assert (file.transform, file.crs.to_epsg()) == (GRID, product.epsg)
            return
        points, crs = file.gcps
    assert crs.to_epsg() == 4326
    for point in points:
        pixel = int(point.row), int(point.col)
        assert (point.x, point.y) == pytest.approx((LON[pixel], LAT[pixel]))


def test_a_product_is_named_by_info_and_survives_a_store(product, cli, tmp_path):
    name = cli("info", product.path).split("Format: ")[1].splitlines()[0]
    assert name in ("Tanager", "PRISMA", "PACE OCI", "EnMAP")
    spd.save(spd.open(product.path), tmp_path / "copy.nc")
    assert_values(spd.open(tmp_path / "copy.nc"), product.values)


def test_a_truncated_product_is_refused(product):
    product.path.write_bytes(product.path.read_bytes()[:3000])
    with pytest.raises(SpdflowError, match=product.path.name):
        spd.open(product.path).compute()


@pytest.mark.parametrize(
    ("build", "nodata"),
    [
        (tanager, float(np.float32(scene()[1, 1, 0] / 1e4))),
        (prisma, scene()[1, 1, 0]),
        (pace_level_2, scene()[1, 1, 0]),
        (pace_level_1, float(np.float32(scene()[1, 1, 0] / 1e4))),
        (enmap, scene()[1, 1, 0]),
    ],
)
def test_the_users_nodata_is_a_stored_value(build, nodata, tmp_path):
    spectrum = spd.open(build(tmp_path).path, nodata=nodata)[1, 1].values
    assert np.isnan(spectrum).tolist() == [True] + [False] * (BANDS - 1)


def remove(path, name):
    """Delete a dataset, or with `dataset@name` an attribute."""
    owner, _, attribute = name.partition("@")
    with h5py.File(path, "r+") as file:
        if attribute:
            del file[owner].attrs[attribute]
        else:
            del file[owner]


TANAGER_FIELDS = "HDFEOS/GRIDS/HYP/Data Fields"


@pytest.mark.parametrize(
    ("name", "part", "message"),
    [
        ("Tanager ortho reflectance", f"{TANAGER_FIELDS}/surface_reflectance", "lacks a cube"),
        ("Tanager ortho reflectance", f"{TANAGER_FIELDS}/surface_reflectance@wavelengths", "attribute wavelengths"),
        ("Tanager ortho reflectance", "HDFEOS INFORMATION", "lacks .*StructMetadata.0"),
        ("Tanager basic radiance", "HDFEOS/SWATHS/HYP/Geolocation Fields/Latitude", "lacks .*Latitude"),
        ("PRISMA L1", "/@ScaleFactor_Swir", "attribute ScaleFactor_Swir"),
        ("PRISMA L2D", "/@Epsg_Code", "attribute Epsg_Code"),
        ("PRISMA L2D", "/@List_Cw_Vnir", "attribute List_Cw_Vnir"),
        ("PRISMA L2C", "HDFEOS/SWATHS/PRS_L2C_HCO/Data Fields/SWIR_Cube", "lacks .*SWIR_Cube"),
        ("PACE 3.1 SFREFL", "sensor_band_parameters/wavelength_3d", "no wavelengths for the 10 bands of rhos"),
        ("PACE 3.2 AOP", "navigation_data", "lacks /navigation_data"),
        ("PACE L1B", "observation_data/rhot_red", "lacks .*rhot_red"),
    ],
)
def test_a_missing_part_is_named(name, part, message, tmp_path):
    path = PRODUCTS[name](tmp_path).path
    remove(path, part)
    with pytest.raises(SpdflowError, match=message):
        spd.open(path)


def test_tanager_opens_without_its_optional_parts(tmp_path):
    path = tanager(tmp_path).path
    assert spd.open(path)["bbl"].values.tolist() == [band != 8 for band in range(BANDS)]
    for part in "nodata_pixels", "time", "surface_reflectance@fwhm", "surface_reflectance@good_wavelengths":
        remove(path, f"{TANAGER_FIELDS}/{part}")
    remove(path, "HDFEOS/GRIDS/HYP@epsg_code")
    cube = spd.open(path)
    assert np.isnan(cube.values).sum() == 1
    assert (cube.attrs["crs"], cube.attrs["acquired"]) == ("EPSG:32613", "2025-02-05T17:58:01Z")


def test_lists_and_grids_that_do_not_fit_the_cube(tmp_path):
    path = tanager(tmp_path).path
    with h5py.File(path, "r+") as file:
        file[f"{TANAGER_FIELDS}/surface_reflectance"].attrs["fwhm"] = FWHM[1:]
    with pytest.raises(SpdflowError, match="9 values of fwhm, but there are 10 bands"):
        spd.open(path)
    path = prisma(tmp_path).path
    with h5py.File(path, "r+") as file:
        file.attrs["Product_LRcorner_easting"] += 300
    with pytest.warns(SpdflowWarning, match="miss its size by 300 m"):
        spd.open(path)


def test_variable_chooses_another_cube_or_a_mask(tmp_path):
    path = tanager(tmp_path).path
    uncertainty = spd.open(path, variable="surface_reflectance_uncertainty")
    assert (float(uncertainty[1, 1, 1]), float(uncertainty["wavelength"][0])) == (0.25, 420)
    np.testing.assert_array_equal(spd.open(path, variable="beta_cloud_mask"), ROW > 20)
    with pytest.raises(SpdflowError, match="Choose one of: surface_reflectance, "):
        spd.open(path, variable="radiance")

    product = prisma(tmp_path, "L1")
    assert_values(spd.open(product.path, variable="swir"), product.values[..., [5, 7, 8, 9]])

    path = pace_level_2(tmp_path, version="3.2").path
    assert_values(spd.open(path, variable="geophysical_data/Rrs_unc"), np.full((ROWS, COLUMNS, BANDS), 0.05))
    np.testing.assert_array_equal(spd.open(path, variable="l2_flags"), ROW > 20)

    (tmp_path / "other").mkdir()
    swir = spd.open(pace_level_1(tmp_path / "other").path, variable="rhot_SWIR")
    np.testing.assert_allclose(swir["fwhm"], FWHM[7:])


def test_a_fill_value_is_no_latitude(tmp_path):
    path = pace_level_2(tmp_path).path
    with h5py.File(path, "r+") as file:
        file["navigation_data/latitude"][0] = -32767
    assert np.isnan(spd.open(path)["lat"].values).sum() == COLUMNS


def test_a_mapped_pace_product_goes_through_the_general_reader(tmp_path, cli):
    with h5netcdf.File(tmp_path / "mapped.nc", "w") as file:
        file.attrs["instrument"] = "OCI"
        file.dimensions = {"lat": ROWS, "lon": COLUMNS, "wavelength": BANDS}
        add_variable(file, "lat", ("lat",), 40 - 0.1 * np.arange(ROWS), units="degrees_north")
        add_variable(file, "lon", ("lon",), 12 + 0.1 * np.arange(COLUMNS), units="degrees_east")
        add_variable(file, "wavelength", ("wavelength",), WAVELENGTHS)
        add_variable(file, "Rrs", ("lat", "lon", "wavelength"), np.float32(scene()))
        file.create_group("processing_control")
    assert "Format: NetCDF" in cli("info", tmp_path / "mapped.nc")
    assert spd.open(tmp_path / "mapped.nc").attrs["crs"] == "EPSG:4326"


@pytest.mark.parametrize("image", ["SPECTRAL_IMAGE.TIF", "SPECTRAL_IMAGE.BSQ"])
@pytest.mark.parametrize("options", [{}, {"offsets": 0 * OFFSETS}, {"level": "L2A"}, {"level": "L2A", "nodata": -9999}])
def test_enmap_gains_are_applied_once_where_the_image_has_them_too(image, options, tmp_path):
    product = enmap(tmp_path, image, is_scaled=True, **options)
    assert_values(spd.open(product.path), product.values)


def test_enmap_that_was_converted_to_floats_is_not_scaled_again(tmp_path):
    product = enmap(tmp_path)
    write_image(product.path, np.float32(product.values))
    with pytest.warns(SpdflowWarning, match="holds floats"):
        assert_values(spd.open(product.path), product.values)


def test_enmap_opens_by_any_of_its_files_in_any_letter_case(tmp_path):
    product = enmap(tmp_path, "spectral_image.bip")
    metadata = (tmp_path / f"{ENMAP}-METADATA.XML").rename(tmp_path / f"{ENMAP.lower()}-Metadata.xml")
    for path in product.path, product.path.with_suffix(".hdr"), metadata:
        cube = spd.open(path)
        assert_values(cube, product.values)
        assert {str(metadata), str(product.path)} <= files_read_by(cube)
        assert cube["bbl"].values.tolist() == [band != 8 for band in range(BANDS)]
    metadata.write_text(metadata.read_text() + "\n")
    with pytest.raises(SpdflowError, match="Metadata.xml has changed"):
        cube.compute()


def test_enmap_level_1b_has_an_image_for_each_detector(tmp_path):
    metadata = enmap_metadata(tmp_path / "scene-METADATA.XML", level="L1B")
    values = scene() * GAINS + OFFSETS
    vnir = write_image(tmp_path / "scene-SPECTRAL_IMAGE_VNIR.TIF", np.uint16(scene()[..., :6]))
    write_image(tmp_path / "scene-SPECTRAL_IMAGE_SWIR.TIF", np.uint16(scene()[..., 6:]))
    assert_values(spd.open(vnir), values[..., :6])
    swir = spd.open(metadata, variable="SWIR")
    assert_values(swir, values[..., 6:])
    np.testing.assert_allclose(swir["wavelength"], WAVELENGTHS[6:])
    assert swir["bbl"].values.tolist() == [True, True, False, True]
    with pytest.raises(SpdflowError, match="several images: SWIR .*, VNIR"):
        spd.open(metadata)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</level_X>", "", "Cannot read .*METADATA.XML"),
        ("GainOfBand", "Other", "must give GainOfBand for every band"),
        ("bandCharacterisation", "other", "lacks specific/bandCharacterisation"),
        ("420.0", "blue", "wavelengthCenterOfBand as a number"),
        ("</bandCharacterisation>", "<bandID/></bandCharacterisation>", "describes 11 bands .* which has 10"),
    ],
)
def test_damaged_enmap_metadata_is_refused(old, new, message, tmp_path):
    path = enmap(tmp_path).path
    metadata = tmp_path / f"{ENMAP}-METADATA.XML"
    metadata.write_text(metadata.read_text().replace(old, new))
    with pytest.raises(SpdflowError, match=message):
        spd.open(path)


def test_enmap_metadata_needs_an_image_and_no_widths(tmp_path):
    path = enmap(tmp_path).path
    metadata = tmp_path / f"{ENMAP}-METADATA.XML"
    metadata.write_text(metadata.read_text().replace("FWHMOfBand", "Other"))
    assert "fwhm" not in spd.open(metadata).coords
    path.unlink()
    with pytest.raises(SpdflowError, match="no SPECTRAL_IMAGE beside it"):
        spd.open(metadata)


def test_an_image_with_no_metadata_of_enmap_is_a_plain_geotiff(tmp_path):
    path = write_image(tmp_path / "DESIS-HSI-L2A-SPECTRAL_IMAGE.tif", np.int16(scene()))
    assert spd.open(path).dtype == np.int16
    (tmp_path / "DESIS-HSI-L2A-METADATA.xml").write_text("<hsi_doc/>")
    assert spd.open(path).dtype == np.int16
