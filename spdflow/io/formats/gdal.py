"""The settings that GDAL needs to read a file as it is meant, whatever other libraries have left."""

from contextlib import AbstractContextManager


def with_sidecars() -> AbstractContextManager[object]:
    """Let GDAL see a header, a mask or a no-data value beside a file. stackstac and cloud recipes turn that off."""
    import rasterio

    return rasterio.Env(GDAL_DISABLE_READDIR_ON_OPEN=False)
