"""PolSARpro, SNAP DIMAP, NISAR and GeoTIFF. The files are written here by other means than ours."""

import h5py
import numpy as np
import oracles
import pytest
import rasterio
from helpers import matrices

import spdflow as spd

PLACEHOLDER = "map info = {UTM,1,1,0.0,0.0,1.0,1.0,30,North}"
PLACE = "map info = {UTM, 1, 1, 500003.25, 4100007.5, 10, 10, 33, North, WGS-84}"
TRANSFORM = rasterio.Affine(10, 0, 500003.25, 0, -10, 4100007.5)


def planes(samples, letter="C"):
    found = {}
    for i, j in zip(*np.triu_indices(samples.shape[-1]), strict=True):
        name, values = f"{letter}{i + 1}{j + 1}", samples[..., i, j]
        found |= {name: values.real} if i == j else {f"{name}_real": values.real, f"{name}_imag": values.imag}
    return found


def write(folder, named, dtype="<f4", header=".bin.hdr", config=True, suffix=".bin", places=(), newline="\n"):
    folder.mkdir(parents=True)
    for number, (name, values) in enumerate(named.items()):
        values.astype(dtype).tofile(folder / f"{name}{suffix}")
        lines = [
            "ENVI",
            f"samples = {values.shape[1]}",
            f"lines   = {values.shape[0]}",
            "bands = 1",
            f"data type = {6 if 'c' in dtype else 4}",
        ]
        lines += [f"byte order = {int(dtype[0] == '>')}", places[number] if number < len(places) else PLACEHOLDER, ""]
        if header:
            (folder / f"{name}{header}").write_text("\n".join(lines), newline=newline)
    if config:
        (folder / "config.txt").write_text(
            f"Nrow\n{values.shape[0]}\n---------\nNcol\n{values.shape[1]}\n", newline=newline
        )
    return folder


@pytest.fixture
def samples(rng):
    """Exactly Hermitian, in single precision."""
    return oracles.conditioned(rng, (7, 9), 4, 20, True).astype(np.complex64)


@pytest.mark.parametrize(("letter", "n"), [("C", 2), ("C", 3), ("C", 4), ("T", 3), ("T", 4)])
def test_a_folder_goes_back_out_as_it_came(tmp_path, samples, letter, n):
    named = planes(samples[..., :n, :n], letter)
    field = spd.open(write(tmp_path / "any name", named, places=[PLACE]), chunks=(3, 4))
    assert np.array_equal(matrices(field), samples[..., :n, :n])
    spd.save(field.transpose("x", "y", ...), tmp_path / "out")
    for name, values in named.items():
        with rasterio.open(tmp_path / f"out/{name}.bin") as plane:
            assert np.array_equal(plane.read(1), values)
            assert (plane.transform, plane.crs.to_epsg()) == (TRANSFORM, 32633)
    assert (tmp_path / "out/config.txt").read_text().split()[:5] == ["Nrow", "7", "---------", "Ncol", "9"]


@pytest.mark.parametrize(
    "form",
    [
        {"dtype": ">f4"},
        {"config": False},
        {"header": None},
        {"header": ".hdr"},
        {"newline": "\r\n"},
        {"suffix": ".BIN", "header": ".BIN.HDR"},
    ],
)
def test_folders_as_they_are_found(tmp_path, samples, form):
    write(tmp_path / "scene/T3", planes(samples[..., :3, :3], "T"), **form)
    (tmp_path / "scene/T3/mask_valid_pixels.bin").write_bytes(b"ignored")
    field = spd.open(tmp_path / "scene")
    assert np.array_equal(matrices(field), samples[..., :3, :3])
    assert field.attrs["kind"] == "radar-coherency"
    assert "transform" not in field.attrs


def test_planes_as_tiff(tmp_path, samples):
    for name, values in planes(samples[..., :2, :2]).items():
        with rasterio.open(tmp_path / f"{name}.tif", "w", "GTiff", 9, 7, 1, "EPSG:32633", TRANSFORM, "float32") as file:
            file.write(values, 1)
    field = spd.open(tmp_path)
    assert np.array_equal(matrices(field), samples[..., :2, :2])
    assert field["x"][0] == 500008.25


def test_faulty_folders(cli, tmp_path, samples):
    for name in "C3", "T3":
        write(tmp_path / "scene" / name, planes(samples[..., :3, :3], name[0]))
    assert "C3, T3" in cli.refuses("info", "scene")
    (tmp_path / "scene/C3/C23_imag.bin").unlink()
    assert "C23_imag.bin is missing. It should hold 252 bytes" in cli.refuses("info", "scene/C3")
    (tmp_path / "scene/T3/T22.bin").write_bytes(bytes(200))
    message = cli.refuses("info", "scene/T3")
    assert all(part in message for part in ("T22.bin", "200", "252"))
    (tmp_path / "scene/T3/config.txt").write_text("Nrow\n9\nNcol\n7")
    assert "7×9 and 9×7" in cli.refuses("info", "scene/T3")
    assert "size is unknown" in cli.refuses(
        "info", write(tmp_path / "bare", planes(samples), header=None, config=False)
    )


def test_s2_gives_c3(tmp_path, rng):
    hh, hv, vh, vv = channels = oracles.gaussian(rng, (4, 5, 6), True)
    cube = spd.open(write(tmp_path / "S2", dict(zip(["s11", "s12", "s21", "s22"], channels, strict=True)), "<c8"))
    k = np.stack([hh, (hv + vh) / np.sqrt(2), vv], axis=-1)
    np.testing.assert_allclose(
        matrices(spd.covariance(cube, window=1)), k[..., None] * k[..., None, :].conj(), atol=1e-5
    )


def test_dimap_with_scale_no_data_and_another_reference_pixel(tmp_path, samples):
    dual = samples[..., :2, :2].copy()
    dual[1, 1] = dual[1, 1].real  # Its imaginary part is SNAP's no-data value, yet it is there.
    named = planes(dual)
    named["C22"] = named["C22"] / 4
    named["C22"][2, 3] = -99
    place = "map info = {UTM, 3.5, 2.5, 500028.25, 4099992.5, 10, 10, 33, North, WGS-84}"
    write(tmp_path / "a.data", named, ">f4", ".hdr", False, ".img", [place])
    bands = "".join(
        f"<Spectral_Band_Info><BAND_NAME>{name}</BAND_NAME><SCALING_FACTOR>{4 if name == 'C22' else 1}</SCALING_FACTOR>"
        f"<NO_DATA_VALUE_USED>true</NO_DATA_VALUE_USED>"
        f"<NO_DATA_VALUE>{-99 if name == 'C22' else 0.0}</NO_DATA_VALUE></Spectral_Band_Info>"
        for name in named
    )
    (tmp_path / "a.dim").write_text(
        f"<Dimap_Document><Image_Interpretation>{bands}</Image_Interpretation></Dimap_Document>"
    )
    dual[2, 3, 1, 1] = np.nan
    for name in "a.dim", "a.data":
        field = spd.open(tmp_path / name)
        assert np.array_equal(matrices(field), dual, equal_nan=True)
        assert rasterio.Affine(*field.attrs["transform"]) == TRANSFORM


@pytest.mark.parametrize("channels", ["HH HV VV", "HH HV VH VV", "VV VH"])
def test_gcov(tmp_path, samples, channels):
    names = channels.split()
    expected = samples[..., : len(names), : len(names)] * (np.eye(2) if len(names) == 2 else 1)
    gains = [1, np.sqrt(2), 1] if len(names) == 3 else np.ones(len(names))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        group = file.create_group("science/LSAR/GCOV/grids/frequencyA")
        for i, j in zip(*np.triu_indices(len(names)), strict=True):
            term = expected[..., i, j] / gains[i] / gains[j]
            if term.any():
                group[names[i] + names[j]] = term.real.astype("f4") if i == j else term.astype("c8")
        group["xCoordinates"], group["yCoordinates"] = 500008.25 + 10 * np.arange(9), 4100002.5 - 10 * np.arange(7)
        group["projection"] = 32633
    field = spd.open(tmp_path / "a.h5")
    np.testing.assert_allclose(matrices(field), expected, atol=1e-5)
    spd.save(field, tmp_path / "a.tif")
    with rasterio.open(tmp_path / "a.tif") as file:
        assert (file.transform, file.crs.to_epsg()) == (TRANSFORM, 32633)


def test_the_real_rslc_file(data):
    path = next(data.glob("polsar/alos1_rio_branco/*.h5"))
    with h5py.File(path) as file:
        stored = file["science/LSAR/RSLC/swaths/frequencyA/HH"][()]
    power = stored["r"].astype(float) ** 2 + stored["i"].astype(float) ** 2
    np.testing.assert_allclose(spd.covariance(spd.open(path), window=1).sel(element="11"), power, rtol=1e-6)


def test_the_real_c3_converts_to_the_real_t3(data, cli):
    folder = data / "polsar/polsartools_samples/full_pol"
    cli("convert", folder / "C3", "T3", "--convention", "T3")
    np.testing.assert_allclose(spd.open("T3"), spd.open(folder / "T3"), atol=1e-6)
    assert spd.open("T3").attrs["transform"] == pytest.approx(spd.open(folder / "T3").attrs["transform"], rel=1e-13)
    assert "no format" in cli.refuses("info", next(data.glob("polsar/uavsar_annotation/*.ann")))


@pytest.mark.parametrize("rotation", ["", ", rotation=-66"])
def test_geotiffs_lie_on_the_inputs_grid(tmp_path, samples, rotation):
    folder = write(tmp_path / "C3", planes(samples[..., :3, :3]), places=[PLACE.replace("}", rotation + "}")])
    with rasterio.open(folder / "C11.bin") as plane:
        transform = plane.transform
    field = spd.open(folder)
    results = {
        "field": field,
        "classes": spd.cluster(field, 3),
        "features": spd.features(field),
        "cut": field[1::2, 3::3],
    }
    for name, result in results.items():
        spd.save(result, tmp_path / f"{name}.tif")
        with rasterio.open(tmp_path / f"{name}.tif") as file:
            assert file.crs.to_epsg() == 32633
            assert file.profile["blockxsize"] == 256
            if name == "cut":  # Each pixel's center stays where it was.
                assert file.xy(2, 1) == pytest.approx(rasterio.transform.xy(transform, 5, 6), abs=1e-6)
            else:
                assert file.transform == transform
            if name == "classes":
                assert file.nodata == 0
                assert len({file.colormap(1)[c] for c in (1, 2, 3)}) == 3
    assert spd.open(tmp_path / "field.tif").equals(field)
    assert spd.open(tmp_path / "field.tif").attrs["kind"] == "radar-covariance"
    assert np.array_equal(spd.open(tmp_path / "features.tif")["pauli"], results["features"]["pauli"])
    assert np.array_equal(spd.classify(field, tmp_path / "classes.tif")["pixels"].sum(), 63)
    inside = spd.features(field[:, 1:], "span", mask=spd.open(tmp_path / "classes.tif")[:, :-1])["span"].notnull()
    assert inside.all("y").values.tolist() == [True] * (field.sizes["x"] - 2) + [False]
