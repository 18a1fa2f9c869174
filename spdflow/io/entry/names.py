"""What the name of a radar's file or band says. Only a whole word counts, or a product's name as a whole."""

import enum
import re


class Unit(enum.Enum):
    POWER = "power"
    AMPLITUDE = "amplitude"
    DECIBELS = "dB"


# As the option `kind` states them.
UNIT_OF_KIND = {"radar-power": Unit.POWER, "radar-amplitude": Unit.AMPLITUDE, "radar-db": Unit.DECIBELS}

_WORD = re.compile(r"[a-z0-9]+", re.IGNORECASE)
# A channel may be joined to the quantity, the satellite or a date, as in Sigma0VV, and doubled, as in NISAR's HHHH.
_CHANNEL = re.compile(
    r"((?:sigma|gamma|beta)0?|s1[a-d]?|[lp]\d{3}|\d{8})?(?P<channel>[HV][HV]|(?-i:[RL][HV]))(?P=channel)?(db|\d{8})?",
    re.IGNORECASE,
)
# Decibels go first, since an amplitude in dB is in dB.
_UNIT_WORDS = {
    Unit.DECIBELS: re.compile(r"((sigma|gamma|beta)0?|[hv][hv])?db|decibels?", re.IGNORECASE),
    Unit.AMPLITUDE: re.compile(r"amp|amplitude|magnitude", re.IGNORECASE),
    Unit.POWER: re.compile(r"power|pwr|intensity|linear", re.IGNORECASE),
}
_OTHER_LAYER = re.compile(r"i|q|\w*mask|phase|coh|coherence|ratio|labels?|class(es)?", re.IGNORECASE)

# ASF's RTC product guide: S1x_yy_aaaaaaaaTbbbbbb_ppo_RTCzz_u_defklm_ssss, where e is the unit and ssss a random id.
_HYP3 = re.compile(r"S1[A-D]_\w\w_\d{8}T\d{6}_\w{3}_RTC\d\d_[GS]_[gs](?P<unit>[pad])[a-z]{4}_\w{4}(?![a-z0-9])", re.I)
_HYP3_UNITS = {"p": Unit.POWER, "a": Unit.AMPLITUDE, "d": Unit.DECIBELS}
# ESA's product specification: mission, swath, product type, polarization and start time.
_GRD = re.compile(r"s1[a-d]-\w\w-grd-[hv][hv]-\d{8}t\d{6}-", re.IGNORECASE)


def channel_in(name: str) -> str | None:
    """Return the polarization that a name holds, as in `Sigma0_VV_db`. It may follow its mode, as in `VV+VH_VV`."""
    words = _WORD.findall(name)
    if any(map(_OTHER_LAYER.fullmatch, words)):
        return None
    found = [match["channel"].upper() for match in map(_CHANNEL.fullmatch, words) if match]
    follows_its_mode = len(found) == 3 and found[2] in found[:2]
    return found[-1] if len(set(found)) == 1 or follows_its_mode else None


def without_channel(name: str) -> str:
    """Return what the names of one scene's polarizations share."""

    def rest(word: re.Match[str]) -> str:
        match = _CHANNEL.fullmatch(word[0])
        return word[0].replace(match["channel"], "") if match else word[0]

    return _WORD.sub(rest, name)


def unit_in(name: str) -> Unit | None:
    """Return the unit that a name or a declared unit spells, as in `intensity_db`."""
    if product := _HYP3.match(name):
        return _word_unit(name[product.end() :]) or _HYP3_UNITS[product["unit"].lower()]
    return _word_unit(name)


def _word_unit(text: str) -> Unit | None:
    words = _WORD.findall(text)
    return next((unit for unit, word in _UNIT_WORDS.items() if any(map(word.fullmatch, words))), None)


def without_unit(name: str) -> list[str]:
    """Return the words that the names of one quantity share, whatever its unit."""
    return [word.lower() for word in _WORD.findall(name) if _word_unit(word) is None]


def is_grd(name: str) -> bool:
    """Say whether a file is named as Sentinel-1's GRD, whose whole numbers are amplitudes."""
    return bool(_GRD.match(name))
