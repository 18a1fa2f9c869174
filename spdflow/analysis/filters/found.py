"""What the default filter found in a scene."""

from typing import NamedTuple


class Found(NamedTuple):
    """A scene's noise, as numbers for the result's attributes and in words for its notes."""

    attrs: dict[str, float | list[float]]
    note: str


NO_NOISE = Found(attrs={"noise_level": 0.0}, note="Neighboring pixels show no noise, so only bad pixels were changed.")
