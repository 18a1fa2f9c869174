"""The parsers of names and dates: a random id or folder changes no value, and any text gives a value or a refusal."""

import contextlib
import datetime

import numpy as np
import pytest
from helpers import same_bits, speckle, tiff
from hypothesis import example, given, settings
from hypothesis import strategies as st

import spdflow as spd
from spdflow.io.dates import date_in, dates_in
from spdflow.io.entry.names import Unit, channel_in, unit_in, without_channel

HEX = "0123456789abcdefABCDEF"
ids = st.text(HEX, min_size=4, max_size=6) | st.uuids().map(str) | st.uuids().map(lambda id: id.hex)
times = st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2060, 1, 1)).map(
    lambda t: t.replace(microsecond=0)
)
many = settings(max_examples=300)
DAYS = ["%Y%m%d", "%Y-%m-%d", "%Y_%m_%d", "%Y.%m.%d", "%d%b%Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%Y%b%d"]
TIMES = ["%Y%m%dT%H%M%S", "%Y%m%dt%H%M%S", "%Y%m%dT%H%M%SZ", "%Y-%m-%dT%H:%M:%S.25Z", "%Y%m%d_%H%M%S", "%Y%m%d%H%M%S"]


@many
@given(times, st.sampled_from(DAYS + TIMES), ids, ids)
def test_a_date_is_found_between_any_ids(time, spelling, before, after):
    expected = np.datetime64(time if spelling in TIMES else time.date(), "ns")
    assert date_in([f"{before}_VV_{time.strftime(spelling)}_id{after}.tif"]) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2024-01-28T23:30:00-05:00", "2024-01-29T04:30"),
        ("2020-01-13_2020-01-25", "2020-01-13"),
        ("2020-01-13-00:00_2020-01-13-23:59", "2020-01-13"),
        ("ang20170323t202244_rdn", "2017-03-23T20:22:44"),
        ("20241341_20240105", "2024-01-05"),
        ("3f20240105ab", None),
        ("120240105", None),
    ],
)
def test_dates_in_the_names_of_products(text, expected):
    assert date_in([text]) == (expected and np.datetime64(expected))


@many
@given(st.lists(times, min_size=1, max_size=4), st.sampled_from(["%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%m_%d_%Y"]))
def test_day_and_month_are_never_swapped(times, spelling):
    with contextlib.suppress(spd.SpdflowError):
        found = dates_in([f"a_{time.strftime(spelling)}.tif" for time in times])
        assert found in ([np.datetime64(time.date(), "ns") for time in times], [None] * len(times))


@many
@given(ids, st.sampled_from(["VV", "vh", "HH", "HV"]), st.sampled_from(["", "_dB", "_amp"]))
@example("4DB1", "VV", "")
def test_an_id_is_neither_a_channel_nor_a_unit(id, channel, unit):
    name = f"scene_{id}_{channel}{unit}.tif"
    assert channel_in(name) == channel.upper()
    assert unit_in(name) == {"": None, "_dB": Unit.DECIBELS, "_amp": Unit.AMPLITUDE}[unit]


@many
@given(st.text() | st.text("0123456789-_.:TZ+ VHdBjanmy", max_size=40))
def test_any_text_gives_a_value_or_a_refusal(text):
    assert channel_in(text) in (None, "HH", "HV", "VH", "VV", "RH", "RV", "LH", "LV")
    assert unit_in(text) in (None, *Unit)
    assert len(without_channel(text)) <= len(text)
    with contextlib.suppress(spd.SpdflowError):
        assert len(dates_in([text, text[::-1]])) == 2


@given(st.sampled_from(["dB", "VH", "20191104", "amp_HH", "01-02-2020"]) | ids, ids)
def test_a_folder_or_an_id_changes_no_stack(tmp_path_factory, folder, id):
    scenes = speckle(np.random.default_rng(0), (2, 6, 6))
    place = tmp_path_factory.mktemp("names") / folder
    for channel, dates in zip(["VV", "VH"], scenes, strict=True):
        for day, power in zip([13, 25], dates, strict=True):
            tiff(place / f"{id[:: 1 if day == 13 else -1]}_202001{day}_{channel}.tif", power)
    assert same_bits(spd.open(place), np.moveaxis(scenes, 0, -1))
