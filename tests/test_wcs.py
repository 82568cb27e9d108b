"""Celestial coordinates: where a header puts an image, when two images agree, and what a result keeps."""

import warnings
from math import cos, radians, sin

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS, DistortionLookupTable, FITSFixedWarning
from hypothesis import given, settings
from hypothesis import strategies as st
from support import noise
from support_batch import command, refused
from support_science import fits_result, save_extensions, save_fits, sky

import imgops
from imgops.core.wcs import largest_shift
from imgops.io.formats.fits.cards import build_card
from imgops.io.formats.fits.wcs import celestial_wcs

SIP = {"CTYPE1": "RA---TAN-SIP", "CTYPE2": "DEC--TAN-SIP", "A_ORDER": 2, "B_ORDER": 2}
WHOLE_SKY = {"CTYPE1": "GLON-CAR", "CTYPE2": "GLAT-CAR", "CRVAL1": 0.0, "CRVAL2": 0.0}
WHOLE_SKY |= {"CRPIX1": 3.5, "CRPIX2": 2.5, "CDELT1": -60.0, "CDELT2": 45.0}


def by_astropy(cards, key=" "):
    with warnings.catch_warnings(action="ignore", category=FITSFixedWarning):
        return WCS(fits.Header(cards), key=key)


def by_imgops(cards):
    return celestial_wcs([build_card(keyword, value) for keyword, value in cards.items()])


def linear_cards(spelling, across, up, angle):
    """Return the cards for pixels of these sizes, turned by so many degrees, in one of the standard's spellings."""
    cosine, sine = cos(radians(angle)), sin(radians(angle))
    if spelling == "CD":
        return {"CD1_1": across * cosine, "CD1_2": -up * sine, "CD2_1": across * sine, "CD2_2": up * cosine}
    if spelling == "PC":
        turn = {"PC1_1": cosine, "PC1_2": -sine * up / across, "PC2_1": sine * across / up, "PC2_2": cosine}
        return {"CDELT1": across, "CDELT2": up} | turn
    return {"CDELT1": across, "CDELT2": up, "CROTA2": angle}


@st.composite
def headers(draw):
    """Draw the cards of an image of 100×100 pixels, each of up to a quarter of a degree."""

    def number(low, high):
        return draw(st.integers(low * 100, high * 100)) / 100

    projection = draw(st.sampled_from(["TAN", "SIN", "ARC", "STG", "ZEA", "CAR", "TAN-SIP", "TPV"]))
    # TPV comes with a CD matrix. Without one, astropy applies it before CDELT.
    spelling = draw(st.sampled_from(["CD"] if projection == "TPV" else ["CD", "PC", "CROTA"]))
    may_be_swapped = spelling != "CROTA" and projection != "TPV"  # for TPV, astropy takes axis 1 for the longitude
    longitude, latitude = draw(st.permutations([1, 2])) if may_be_swapped else (1, 2)
    cards = {f"CTYPE{longitude}": f"RA---{projection}", f"CTYPE{latitude}": f"DEC--{projection}"}
    cards |= {f"CRVAL{longitude}": number(0, 360), f"CRVAL{latitude}": number(-89, 89)}
    cards |= {"CRPIX1": number(0, 100), "CRPIX2": number(0, 100)}
    size = draw(st.sampled_from([1e-5, 1e-3, 0.125]))
    cards |= linear_cards(spelling, size * draw(st.sampled_from([-2, -1, 1])), size, number(-180, 180))
    if projection == "TAN-SIP":
        cards |= {"A_ORDER": 2, "B_ORDER": 2, "A_2_0": number(-1, 1) / 1e4, "B_1_1": number(-1, 1) / 1e4}
    elif projection == "TPV":
        cards |= {"PV1_1": 1.01, "PV2_1": 0.99, "PV1_2": 0.02, "PV2_4": number(-1, 1) / 1e3, "PV1_11": 1e-6}
    elif projection != "CAR" and draw(st.booleans()):
        cards["LONPOLE"] = number(0, 360)
    return cards


@settings(settings.get_profile("imgops"), max_examples=settings.default.max_examples // 2)
@given(headers(), st.integers(1, 100), st.integers(1, 100))
def test_a_pixel_lies_where_astropy_puts_it(cards, column, row):
    reference = by_astropy(cards)
    world = np.radians(reference.all_pix2world([[column, row]], 1)[0])
    ra, dec = world[reference.wcs.lng], world[reference.wcs.lat]
    expected = cos(dec) * cos(ra), cos(dec) * sin(ra), sin(dec)
    np.testing.assert_allclose(by_imgops(cards).direction(column, row), expected, rtol=0, atol=1e-11)


@given(headers(), st.floats(-0.7, 0.7), st.floats(-0.7, 0.7))
def test_a_shift_is_measured_in_pixels_of_any_shape(cards, right, up):
    moved = cards | {"CRPIX1": cards["CRPIX1"] + right, "CRPIX2": cards["CRPIX2"] + up}
    assert largest_shift(by_imgops(cards), by_imgops(moved), 100, 100) == pytest.approx(np.hypot(right, up), abs=0.02)


def verdict_on(first, second):
    save_fits("a.fits", **first)
    save_fits("b.fits", **second)
    return imgops.verdict("a.fits", "b.fits")


@pytest.mark.parametrize(
    "changes",
    [
        {"CRPIX1": 3.5},
        {"CRPIX2": 102.0, "CRVAL2": 20.1},
        {"CRVAL1": 83.0 - 360},
        {"CRVAL1": "83.0"},
        linear_cards("CD", -0.001, 0.001, 0) | {"CDELT1": 1.0, "CDELT2": 1.0, "CROTA2": 40.0},
        {"CUNIT1": "arcsec", "CRVAL1": 83.0 * 3600, "CDELT1": -3.6},
        {"RADESYS": "FK5", "EQUINOX": 2000.0, "LONPOLE": 180.0, "LATPOLE": 20.0},
        {"PV1_1": 0.0, "PV1_2": 90.0, "PV1_3": 180.0, "PV1_4": 90.0},
        {"CTYPE1": "RA---SIN", "CTYPE2": "DEC--SIN", "PV2_1": 0.0, "PV2_2": 0.0},
        SIP | {"A_2_0": 0.01},
        {"CRVAL1": 0.0, "CDELT1": 0.0, "CDELT2": 0.0},
        {"CDELT1": 1e300, "CDELT2": 1e300},
        SIP | {"CRPIX1": 1e300, "A_2_0": 1.0},
        {"CTYPE1": "RA---CAR", "CTYPE2": "DEC--CAR", "CRPIX1": 1e308, "CDELT1": 100.0},
        {"CRVAL1": 0.0, "CTYPE1": "LINEAR", "CTYPE2": "LINEAR"},
        {"CRVAL1": 0.0, "IMAGETYP": "Flat Field"},
    ],
    ids=str,
)
def test_the_same_place_or_none(changes):
    assert verdict_on(sky(), sky() | changes).equal


@pytest.mark.parametrize(
    ("cards", "changes", "cause"),
    [
        (sky(), {"CRPIX1": 3.51}, "0.51 pixels apart"),
        (sky(), {"CRVAL1": 263.0, "CRVAL2": -20.0}, "centre 262.99"),
        (sky(), {"CROTA2": 180.0}, "pixels apart"),
        (sky(), {"PV1_3": 0.0}, "pixels apart"),
        (sky(), {"CDELT1": 0.001}, "7 pixels apart"),
        (sky(), SIP | {"A_2_0": 0.1}, "pixels apart"),
        (sky(), {"EQUINOX": 1950.0}, "equinox 1950"),
        (sky(), {"CTYPE1": "GLON-TAN", "CTYPE2": "GLAT-TAN"}, "GLON"),
        (sky() | {"CTYPE1": "RA---ZPN", "CTYPE2": "DEC--ZPN", "PV2_1": 1.0}, {"PV2_3": 42.0}, "PV2_3=42"),
        (sky() | {"CTYPE1": "HPLN-TAN", "CTYPE2": "HPLT-TAN"}, {"CRPIX2": 4.0}, "2 pixels apart"),
        (WHOLE_SKY, {"CRVAL1": 90.0}, "pixels apart"),
    ],
)
def test_another_place(cards, changes, cause):
    verdict = verdict_on(cards, cards | changes)
    assert not verdict.equal and cause in verdict.message


@pytest.mark.parametrize(
    "words",
    ["divide a.fits b.fits", "multiply a.fits b.fits --mask", "calc a+b a=a.fits b=b.fits", "combine a.fits b.fits"],
)
def test_images_of_other_places_do_not_meet(words):
    save_fits("a.fits", **sky())
    save_fits("b.fits", **sky(2))
    refused(f"{words} -o out.fits", "2 pixels apart", "--ignore-metadata place")
    assert fits_result(f"{words} --ignore-metadata place")[1]["CRPIX1"] == 3


def test_each_extension_has_a_place_of_its_own():
    save_extensions("a.fits", (1, sky()), (1, sky(10)))
    save_extensions("b.fits", (1, sky()), (1, sky(20)))
    assert "10 pixels apart" in imgops.verdict("a.fits", "b.fits").message
    command("compare a.fits b.fits --select page=0")
    refused("combine a.fits -o out.fits", "page 1 of a.fits", "--ignore-metadata place")
    refused("subtract a.fits --lag 1 -o out.fits", "10 pixels apart")
    assert not set(fits_result("add a.fits 0")[1]) & set(sky())
    assert fits_result("add a.fits 0 --select page=1")[1]["CRPIX1"] == 13
    assert fits_result("combine a.fits --ignore-metadata place")[1]["CRPIX1"] == 3


def test_every_frame_is_held_against_the_first_that_has_a_place():
    save_fits("lights/0.fits")
    for index, shift in enumerate([0, 0.4, 0.8], start=1):
        save_fits(f"lights/{index}.fits", **sky(shift))
    refused("combine lights -o out.fits", "1.fits", "3.fits")


def test_combine_keeps_the_first_frames_whole_wcs():
    for index in range(3):
        cards = sky() | SIP | {"CRVAL1": 83 + index / 1e4, "A_2_0": index / 1e3 + 1e-3, "AIRMASS": index}
        distortion = {"CPDIS1": "Polynomial", "DP1.NAXES": 1, "DP1.NTERMS": 1, "DP1.TERM.1.COEFF": index / 1e3}
        save_fits(f"lights/{index}.fits", **cards, **distortion)
    first, (_, header) = fits.getheader("lights/0.fits"), fits_result("combine lights")
    del first["AIRMASS"], header["NCOMBINE"]
    assert dict(header) == dict(first)


@pytest.mark.parametrize(
    ("cards", "key"),
    [
        ({"CD1_1": -0.001, "CD2_2": 0.001, "CD3_3": 2.0}, " "),
        ({"PC3_3": 2.0}, " "),
        ({"CRVAL3": 5000.0, "CDELT3": 2.0, "CRPIX3": 4.0}, " "),
        ({"CD1_1A": 1.0, "CD2_2A": 1.0, "CD3_3A": 2.0}, "A"),
    ],
    ids=str,
)
def test_a_cut_along_a_cube_keeps_each_planes_coordinates(cards, key):
    save_fits("a.fits", noise((6, 4, 5)), **sky() | cards)
    _, header = fits_result("add a.fits 0 --select page=2:6")
    before, after = by_astropy(fits.getheader("a.fits"), key), by_astropy(header, key)
    np.testing.assert_allclose(after.wcs_pix2world([[0, 0, 0]], 0), before.wcs_pix2world([[0, 0, 2]], 0))


@pytest.mark.parametrize("tables", [("cpdis1", "cpdis2"), ("det2im1", "det2im2")])
def test_the_cards_of_a_distortion_table_are_dropped_with_it(tables):
    wcs = by_astropy(sky())
    plain = set(wcs.to_header(relax=True))
    for name in tables:
        setattr(wcs, name, DistortionLookupTable(np.ones((4, 4), "float32"), (1, 1), (1, 1), (1, 1)))
    units = wcs.to_fits(relax=True)
    units[0].data = noise((4, 5), "float32")
    units.writeto("a.fits")
    _, header = fits_result("add a.fits 0 --select part=PRIMARY")
    assert {keyword for keyword in header if not keyword.startswith(("SIMPLE", "BITPIX", "NAXIS"))} == plain


@pytest.mark.parametrize(("tabulated", "linear"), [("", "A"), ("A", "")])
def test_an_axis_that_is_looked_up_in_a_table_is_dropped(tabulated, linear):
    kept = {f"CTYPE3{linear}": "FREQ", f"CRVAL3{linear}": 5.0}
    dropped = {f"CTYPE3{tabulated}": "WAVE-TAB", f"PS3_0{tabulated}": "WCS-TAB", f"CRVAL3{tabulated}": 1.0}
    save_fits("a.fits", noise((2, 4, 5)), **kept, **dropped)
    _, header = fits_result("add a.fits 0")
    assert {keyword: header[keyword] for keyword in kept | dropped if keyword in header} == kept


WAVELENGTHS = {"CTYPE3": "WAVE", "CUNIT3": "nm", "CRVAL3": 500.0, "CRPIX3": 1.0, "CDELT3": 2.0}


@pytest.mark.parametrize(
    ("changes", "described"),
    [
        ({"CRVAL3": 500.9}, None),
        ({"CRVAL3": 504.0, "CRPIX3": 3.0}, None),
        ({"CDELT3": 1.0, "CD3_3": 2.0}, None),
        ({"CDELT3": 4.0, "PC3_3": 0.5}, None),
        ({"CUNIT3": ""}, None),
        ({"CTYPE3": ""}, None),
        ({"CRVAL3": 501.1}, "WAVE 501.1 to 507.1 nm"),
        ({"CDELT3": 2.5}, "WAVE 500 to 507.5 nm"),
        ({"CUNIT3": "Angstrom"}, "WAVE 500 to 506 Angstrom"),
        ({"CTYPE3": "AWAV"}, "AWAV 500 to 506 nm"),
    ],
)
def test_a_verdict_compares_a_cubes_wavelengths(changes, described):
    save_fits("a.fits", np.ones((4, 2, 2)), **WAVELENGTHS)
    save_fits("b.fits", np.ones((4, 2, 2)), **WAVELENGTHS | changes)
    verdict = imgops.verdict("a.fits", "b.fits")
    assert verdict.equal == (described is None)
    assert verdict.equal or f"WAVE 500 to 506 nm but b.fits has {described}" in verdict.message
    command("compare a.fits b.fits --ignore-metadata place")
    command("divide a.fits b.fits -o ratio.fits")


def test_a_plane_that_was_cut_from_a_cube_equals_its_source():
    save_fits("cube.fits", noise((4, 2, 2), "float32"), **WAVELENGTHS)
    assert "world axes: WAVE 500 to 506 nm" in command("info cube.fits").text
    command("add cube.fits 0 --select page=2:3 -o plane.fits")
    command("compare cube.fits plane.fits --select page=2:3")
