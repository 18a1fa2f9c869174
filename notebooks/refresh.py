"""Run the notebooks, or those named, and store them with small pictures: python notebooks/refresh.py [NOTEBOOK ...]"""

import base64
import io
import sys
import tempfile
from pathlib import Path

import nbclient
import nbformat
from PIL import Image

WIDEST = 900  # Pixels.


def small(png):
    picture, file = Image.open(io.BytesIO(base64.b64decode(png))).convert("RGB"), io.BytesIO()
    picture.thumbnail((WIDEST, 4 * WIDEST))
    picture.quantize(128, Image.Quantize.FASTOCTREE).save(file, "PNG", optimize=True)
    return base64.b64encode(file.getvalue()).decode()


def refresh(path):
    notebook = nbformat.read(path, 4)
    with tempfile.TemporaryDirectory() as folder:
        nbclient.execute(notebook, cwd=folder, timeout=600, record_timing=False, coalesce_streams=True)
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]  # Progress bars.
        for data in (output.data for output in cell.outputs if "data" in output):
            if "image/png" in data:
                data["image/png"] = small(data["image/png"])
            if len(data.get("text/html", "")) > 5000:  # xarray's, which brings its own styles. The text remains.
                del data["text/html"]
    nbformat.write(notebook, path)
    print(f"{path.name}: {path.stat().st_size // 1000} kB")


if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh(Path(name))
