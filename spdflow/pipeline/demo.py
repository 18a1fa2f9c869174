"""`spdflow demo`: filter and cluster a simulated radar scene, whose truth is known."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

import spdflow as spd
from spdflow import simulate
from spdflow.io import files
from spdflow.model.types import Labeled
from spdflow.plotting.plot import plot

_SHAPE, _CHUNK = (256, 256), 64


def demo(folder: str | None, overwrite: bool) -> Iterator[str]:
    """Yields the lines to print, as the work goes on."""
    names = (Path("spdflow-demo" + f"-{n}" * (n > 1)) for n in itertools.count(1))
    place = Path(folder) if folder else next(name for name in names if overwrite or not name.exists())
    picture = files.stage_for(place / "demo.png", overwrite, is_picture=True)
    picture.check([picture.path])

    def stored(obj: Labeled, name: str) -> Labeled:
        files.save(obj, place / name, overwrite=overwrite)
        return files.open(place / name, chunks=_CHUNK)

    yield (
        f"Simulating a {_SHAPE[0]}×{_SHAPE[1]} radar scene in {_CHUNK}×{_CHUNK} chunks. "
        "The first run also compiles the kernels."
    )
    quadrant, quarter = simulate.quadrants(_SHAPE).values - 1, simulate.quarters(_SHAPE).values
    truth = simulate.RADAR_COVARIANCES[quadrant] * 3.0 ** quarter[..., None, None]
    noisy = stored(spd.covariance(simulate.radar(_SHAPE, chunks=_CHUNK), window=3), "noisy.zarr")
    filtered = stored(spd.smooth(noisy, "bhattacharyya-median", window=11), "filtered.zarr")
    errors = [float(spd.distance(field, truth, "riemann").mean()) for field in (noisy, filtered)]
    yield f"Error before filtering: {errors[0]:.3f} (the mean Riemannian distance from the true covariance)"
    yield f"Error after filtering: {errors[1]:.3f}"
    classes = spd.cluster(filtered, 16, context=True, truth=1 + 4 * quadrant + quarter)
    stored(classes, "classes.zarr")
    yield f"Clustering into 16 classes puts {float(classes['purity']):.1%} of the pixels in the right one."

    figure = Figure(figsize=(12.5, 4.2), layout="compressed")
    titles = (
        f"Noisy: error {errors[0]:.2f}",
        f"Bhattacharyya median: error {errors[1]:.2f}",
        f"Clusters: {float(classes['purity']):.1%} right",
    )
    for ax, obj, title in zip(figure.subplots(1, 3), (noisy, filtered, classes), titles, strict=True):
        plot(obj, ax=ax)
        ax.set_title(f"{title}\n{ax.get_title()}", fontsize=10)
    with picture.claimed():
        figure.savefig(picture.draft, dpi=100, bbox_inches="tight")
        picture.publish()
    yield f"Wrote {place / 'demo.png'}, and noisy.zarr, filtered.zarr and classes.zarr beside it."
