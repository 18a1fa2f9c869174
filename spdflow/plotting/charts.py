"""Draw what is small: a covariance, condition numbers, spectra."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from spdflow.model.cubes import nanometers


def draw_matrix(ax: Axes, matrix: xr.DataArray, title: str = "Covariance") -> None:
    values = np.abs(matrix.values) if matrix.dtype.kind == "c" else matrix.values
    limit = np.abs(values).max()
    scale = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}
    ax.figure.colorbar(ax.imshow(values, interpolation="nearest", **scale), cax=ax.inset_axes((1.03, 0, 0.04, 1)))
    ax.set(xlabel="column", ylabel="row")
    ax.locator_params(integer=True, nbins=5)
    ax.set_title(title, fontsize=10, parse_math=False)


def draw_by_class(ax: Axes, values: xr.DataArray) -> None:
    ax.plot(values.values, range(values.size), "o", color="#0072B2")
    ax.set_yticks(
        range(values.size), map(str, values["class"].values), parse_math=False, fontsize=min(10, 220 / values.size)
    )
    is_condition = values.name == "condition"
    ax.set(
        ylabel="class",
        xlabel="condition number" if is_condition else str(values.name),
        xscale="log" if is_condition else "linear",
    )
    ax.invert_yaxis()
    ax.grid(alpha=0.3)


def draw_eigenvalues(ax: Axes, matrix: xr.DataArray) -> None:
    values = np.linalg.eigvalsh(matrix.values)[::-1]
    ax.semilogy(np.arange(1, len(values) + 1), values, color="#0072B2")
    ax.set(xlabel="rank", ylabel="eigenvalue")
    ax.set_title(f"Condition number {values[0] / values[-1]:.3g}", fontsize=10)


def draw_spectra(ax: Axes, spectra: xr.DataArray) -> None:
    wavelengths = nanometers(spectra)
    rows = spectra.transpose(..., "band")
    rows = rows[:: -(-len(rows) // 200)] if rows.ndim > 1 else rows
    ax.plot(
        np.arange(rows.sizes["band"]) if wavelengths is None else wavelengths,
        rows.values.real.T,
        color="#0072B2",
        linewidth=0.8,
        alpha=0.7,
    )
    ax.set(xlabel="band" if wavelengths is None else "wavelength (nm)", ylabel="value")
