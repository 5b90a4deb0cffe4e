"""The viewer, in a real Chromium."""

import io
import shutil
import time

import numpy as np
import pytest
from geoload_service.app import create_app
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import geoload
from tests.support.imagery import MARKUP_BAND_NAMES, MARKUP_CLASS_NAMES, MARKUP_SCENE_IDS
from tests.support.reference import read_masked
from tests.support.sample_data import skip_unless_in_ci
from tests.support.servers import run_server

TIMEOUT_SECONDS = 30
TOKEN = "secret"
SCENE_INDEX = 1
SCENE_ID = MARKUP_SCENE_IDS[SCENE_INDEX]
DATE_INDEX = 1
DATE = "2020-03-07"
BAND_INDICES = [2, 0, 1]
BAND_NAMES = [MARKUP_BAND_NAMES[index] for index in BAND_INDICES]
WHITE_VALUE = 10_200
CLASS_COLORS = [(31, 119, 180), (255, 127, 14)]
MAGENTA = (255, 0, 255)
CYAN = (0, 255, 255)
YELLOW = (255, 255, 0)


@pytest.fixture
def page():
    chromium_path = shutil.which("chromium")
    if not chromium_path:
        skip_unless_in_ci("chromium is not installed")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium_path, args=["--disable-quic"]) as browser,
    ):
        expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
        permissions = ["clipboard-read", "clipboard-write"]
        yield browser.new_page(viewport={"width": 1300, "height": 800}, permissions=permissions)


def get_screen_position(page, row, column):
    """Return the (x, y) on the screen of the center of a scene pixel."""
    point = page.evaluate("center => leafletMap.latLngToContainerPoint(center)", [row + 0.5, column + 0.5])
    map_box = page.locator("#map").bounding_box()
    return map_box["x"] + point["x"], map_box["y"] + point["y"]


def wait_for_color(page, row, column, expected):
    """Wait until the screen displays a scene pixel in the RGB color `expected`."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while True:
        x, y = get_screen_position(page, row, column)
        screenshot = Image.open(io.BytesIO(page.screenshot(clip={"x": x, "y": y, "width": 1, "height": 1})))
        actual = screenshot.convert("RGB").getpixel((0, 0))
        if np.allclose(actual, expected, atol=1.01):
            return
        assert time.monotonic() < deadline, (actual, expected)


def submit_token(page, token):
    expect(page.locator("#controls")).to_be_hidden()
    page.fill("#token", token)
    page.click("#login button")


def check_login(page):
    submit_token(page, "wrong")
    expect(page.locator("#error")).to_contain_text("token")
    submit_token(page, TOKEN)
    expect(page.locator("#scene-summary")).to_contain_text("520 px")


def check_scene_selection(page):
    page.select_option("#dataset", "series")
    expect(page.locator("#scene option")).to_have_text(MARKUP_SCENE_IDS)
    expect(page.locator("#red option")).to_have_text(MARKUP_BAND_NAMES)
    page.fill("#scene-filter", "IT'S")
    expect(page.locator("#scene-summary")).to_contain_text(SCENE_ID)
    page.fill("#date", str(DATE_INDEX))
    expect(page.locator("#date-text")).to_have_text(DATE)


def select_bands_and_stretch(page):
    for selector, band_name in zip(("#red", "#green", "#blue"), BAND_NAMES, strict=True):
        page.select_option(selector, band_name)
    page.fill("#low", "0")
    page.fill("#high", str(WHITE_VALUE))
    page.press("#high", "Enter")


def check_zoom_and_pan(page, pixels):
    initial_zoom = page.evaluate("leafletMap.getZoom()")
    page.click(".leaflet-control-zoom-in")
    page.wait_for_function("(zoom) => leafletMap.getZoom() > zoom", arg=initial_zoom)
    expect(page.locator(".leaflet-zoom-anim")).to_have_count(0)
    x, y = get_screen_position(page, 150, 250)
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x - 80, y + 40, steps=4)
    time.sleep(0.2)  # A release during the movement would start inertial panning.
    page.mouse.up()
    assert np.allclose(get_screen_position(page, 150, 250), (x - 80, y + 40), atol=2)
    wait_for_color(page, 160, 270, pixels[BAND_INDICES, 160, 270] / WHITE_VALUE * 255)


def check_pixel_panel(page, pixels):
    page.mouse.click(*get_screen_position(page, 140, 260))
    expect(page.locator("#pixel-location")).to_contain_text("Row 140, column 260; x 312605, y 4998595")
    expected_cells = []
    for band_name, value in zip(MARKUP_BAND_NAMES, pixels[:, 140, 260], strict=True):
        expected_cells += [band_name, str(value)]
    expect(page.locator("#pixel-values td")).to_have_text([*expected_cells, MARKUP_CLASS_NAMES[1], "1"])
    expect(page.locator("#spectrum")).to_be_visible()


def check_python_snippet(page, tileset):
    page.click("#copy")
    namespace = {}
    exec(page.evaluate("navigator.clipboard.readText()"), namespace)
    top, left = namespace["sample"]["origin"]
    _, height, width = namespace["image"].shape
    assert top < 140 < top + height < 300
    expected = tileset.read(SCENE_ID, top, left, height, width, bands=BAND_NAMES)["image"][DATE_INDEX]
    assert np.array_equal(namespace["image"], expected)


def check_overlays(page, tileset):
    page.evaluate("void leafletMap.fitBounds([[0, 0], [300, 400]], {animate: false})")
    page.fill("#opacity", "1")
    page.get_by_label("Labels: mask").check()
    expect(page.locator(".legend span").first).to_have_text(f"0 {MARKUP_CLASS_NAMES[0]}")
    wait_for_color(page, 200, 195, CLASS_COLORS[0])
    wait_for_color(page, 200, 205, CLASS_COLORS[1])
    page.get_by_label("Missing data").check()
    wait_for_color(page, 30, 50, MAGENTA)
    page.get_by_label("Splits").check()
    is_training_scene = SCENE_INDEX in tileset.splits.named("train").regions.scenes
    wait_for_color(page, 30, 50, CYAN if is_training_scene else YELLOW)


def test_viewer_displays_a_dataset_whose_names_are_markup(
    page, labeled_series_config, imagery_directory, tmp_path, monkeypatch
):
    tileset = geoload.open(labeled_series_config)
    pixels = read_masked(tmp_path / "images" / SCENE_ID / f"{DATE}.tif")
    monkeypatch.setenv("GEOLOAD_TOKEN", TOKEN)  # The Python snippet reads it.
    request_urls = []
    unexpected_events = []
    page.on("request", lambda request: request_urls.append(request.url))
    page.on("dialog", unexpected_events.append)
    page.on("pageerror", unexpected_events.append)
    with run_server(create_app({"plain": geoload.open(imagery_directory), "series": tileset}, TOKEN)) as base_url:
        page.goto(base_url)
        page.evaluate("import('/static/map.js').then((module) => { window.leafletMap = module.map; })")
        check_login(page)
        check_scene_selection(page)
        select_bands_and_stretch(page)
        check_zoom_and_pan(page, pixels)
        check_pixel_panel(page, pixels)
        check_python_snippet(page, tileset)
        check_overlays(page, tileset)
        expect(page.locator("#error")).to_be_hidden()

        page.goto(f"{base_url}/docs")
        expect(page.get_by_text("/datasets/{name}/batch")).to_be_visible()
        page.close()
    assert not unexpected_events
    for url in request_urls:
        assert url.startswith((base_url, "data:"))
        assert TOKEN not in url
