"""How the files of an EnMAP product find each other: `X-SPECTRAL_IMAGE.TIF` lies beside `X-METADATA.XML`."""

import re
from pathlib import Path

_IMAGE = re.compile(
    r"(?P<product>.*)SPECTRAL_IMAGE(_(?P<detector>VNIR|SWIR))?(_COG)?"
    r"\.(tiff?|geotiff|hdr|(bsq|bil|bip)(\.hdr)?)",
    re.IGNORECASE,
)
_METADATA = "metadata.xml"
_ROOT_TAG = b"<level_X"
_HEAD_BYTES = 4096  # The root's tag follows the XML declaration, and at most a comment.


def metadata_of(path: Path) -> Path | None:
    """Return the metadata of the product, if `path` is a product's image or its metadata."""
    if path.name.lower().endswith(_METADATA):
        return path if _is_enmap(path) else None
    match = _IMAGE.fullmatch(path.name)
    if match is None:
        return None
    wanted = match["product"].lower() + _METADATA
    for file in sorted(path.parent.iterdir()):
        if file.name.lower() == wanted and _is_enmap(file):
            return file
    return None


def _is_enmap(metadata: Path) -> bool:
    """Return whether it is EnMAP's, since DESIS names its files alike. The name counts too, for a damaged one."""
    if not metadata.is_file():
        return False
    with metadata.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    return _ROOT_TAG in head or metadata.name.upper().startswith("ENMAP")


def images_of(metadata: Path) -> list[Path]:
    """Return the spectral images that lie beside the metadata, without their ENVI headers."""
    product = metadata.name.lower().removesuffix(_METADATA)
    images = []
    for file in sorted(metadata.parent.iterdir()):
        match = _IMAGE.fullmatch(file.name)
        if match and match["product"].lower() == product and file.suffix.lower() != ".hdr":
            images.append(file)
    return images


def detector_of(image: Path) -> str | None:
    """Return VNIR or SWIR for an image of level 1B, and None for one that has the bands of both."""
    match = _IMAGE.fullmatch(image.name)
    return match["detector"].upper() if match and match["detector"] else None
