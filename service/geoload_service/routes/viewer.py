"""The routes of the viewer. They produce all images and text, which the viewer's script only displays."""

from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, HTTPException, Path, Query
from fastapi.responses import Response
from pydantic import BaseModel, Field

from geoload.backends.layer_backend import LayerBackend
from geoload.model.boxes import Box
from geoload.model.layer import Layer
from geoload.model.scenes import Scenes
from geoload.model.stats import replace_nan_with_none
from geoload.model.windows import Windows
from geoload.rendering.colors import format_css_color, get_split_colors
from geoload.rendering.labels import create_class_legend, create_value_legend
from geoload.rendering.physical_values import read_physical_values
from geoload.tileset.tileset import TileSet
from geoload.utils.formatting import format_date
from geoload_service.python_snippet import format_python_snippet
from geoload_service.routes.dependencies import Dataset, Reservation, run_in_dataset_executor
from geoload_service.routes.parameters import (
    BandNames,
    DateIndex,
    LayerName,
    StretchLimit,
    StretchMode,
    describe_file_response,
    parse_band_names,
)
from geoload_service.tile_rendering import (
    NO_SPLIT,
    RENDER_BYTES_PER_PIXEL,
    LayerRenderer,
    encode_png,
    rasterize_splits,
    render_splits,
)

router = APIRouter()
_MAP_TILE_SIDE = 256
_MAX_LEVEL = 4  # There are no overviews, and at this level one screen already covers 500 million pixels.
_MAX_SCREEN_SIDE = 4 * _MAP_TILE_SIDE << _MAX_LEVEL  # The scene pixels across a screen at `_MAX_LEVEL`.
_VALUE_LEGEND_ENTRY_COUNT = 3

SceneIndex = Annotated[int, Path(ge=0, description="The scene's index.", examples=[0])]
MapLevel = Annotated[int, Path(ge=0, le=_MAX_LEVEL, description="Shows every 2^level-th pixel.", examples=[0])]
MapTileIndex = Annotated[int, Path(ge=0, le=2**23, description="A position in map tiles.", examples=[0])]
PixelIndex = Annotated[int, Query(ge=-(2**31), le=2**31, description="A position in the scene's pixels.")]
PixelCount = Annotated[int, Query(ge=1, le=2**31, description="A length in the scene's pixels.")]
CssLegend = list[tuple[str, str]]  # A CSS color and a text for each entry.


# The names of these models and of their fields are part of the OpenAPI document.
class SceneView(BaseModel):
    """The captions, legends and contrast stretch of a part of a scene."""

    bands: list[str] = Field(description="The bands that are drawn.")
    stretch: list[tuple[float, float]] = Field(description="The values that are black and white in each band.")
    dates: list[str]
    label: str | None
    legends: dict[str, CssLegend] = Field(description="The color and text of each entry, for each label layer.")
    splits: CssLegend
    start: tuple[int, int, int, int] = Field(description="The top, left, bottom and right of an area with data.")
    python: str = Field(description="Code that reads what is displayed, given the dataset's address as `url`.")


class LayerPixel(BaseModel):
    """The values of one layer at a pixel."""

    bands: list[str]
    values: list[float | None] = Field(description="The values in physical units, with null where one is missing.")
    class_name: str | None


class PixelAnswer(BaseModel):
    """The coordinates, split and values of a pixel."""

    x: float = Field(description="The coordinate of the pixel's center, in the scene's CRS.")
    y: float
    split: str | None
    layers: dict[str, LayerPixel]


@router.get(
    "/{name}/scenes/{scene}/map/{level}/{row}/{column}.png",
    name="map_tile",
    **describe_file_response("image/png", "An RGBA image of 256 x 256 px."),
)
@run_in_dataset_executor
def render_map_tile(
    dataset: Dataset,
    reservation: Reservation,
    scene: SceneIndex,
    level: MapLevel,
    row: MapTileIndex,
    column: MapTileIndex,
    show: Annotated[Literal["layer", "missing", "splits"], Query(description="What to draw.")] = "layer",
    labels: Annotated[str | None, Query(description="Draw this layer, at its date nearest to `layer`'s.")] = None,
    layer: LayerName = "image",
    bands: BandNames = None,
    normalize: StretchMode = "zscore",
    date: DateIndex = 0,
    low: StretchLimit = None,
    high: StretchLimit = None,
) -> Response:
    """Return a tile of a scene's map, on the scene's pixel grid."""
    tileset = dataset.tileset
    _check_scene_index(tileset, scene)
    step = 1 << level
    side = _MAP_TILE_SIDE * step
    window = Windows(np.array([[scene, row * side, column * side]]), (side, side))
    backend = tileset.get_backend(layer)
    reservation.reserve_response(RENDER_BYTES_PER_PIXEL * _MAP_TILE_SIDE * side)
    if labels is not None:
        label_backend = tileset.get_backend(labels)
        date = _find_nearest_date(backend.layer, label_backend.layer, scene, date)
        backend = label_backend
    renderer = LayerRenderer(backend, parse_band_names(backend.layer, bands), date)
    match show:
        case "layer":
            rgba = renderer.render_values(window, step, normalize, low, high)
        case "missing":
            rgba = renderer.render_missing_pixels(window, step)
        case "splits":
            rgba = render_splits(tileset.splits, window, step)
    return Response(encode_png(rgba), media_type="image/png")


@router.get("/{name}/scenes/{scene}/pixel", name="pixel")
@run_in_dataset_executor
def read_pixel(
    dataset: Dataset,
    scene: SceneIndex,
    row: PixelIndex = 0,
    column: PixelIndex = 0,
    layer: LayerName = "image",
    date: DateIndex = 0,
) -> PixelAnswer:
    """Return all bands of all layers at one pixel, each layer at its date nearest to `layer`'s."""
    tileset = dataset.tileset
    _check_scene_index(tileset, scene)
    displayed_layer = tileset.get_backend(layer).layer
    box = Box(row, column, row + 1, column + 1)
    layer_pixels = {}
    for name, backend in tileset.backends.items():
        date_index = _find_nearest_date(displayed_layer, backend.layer, scene, date)
        layer_pixels[name] = _read_layer_pixel(backend, backend.layer.get_frame_index(scene, date_index), box)
    window = Windows(np.array([[scene, row, column]]), box.shape)
    x, y = tileset.scenes.get_window_grid(window).transform @ (0.5, 0.5)
    split_index = rasterize_splits(tileset.splits, window, 1).item()
    split_name = None if split_index == NO_SPLIT else tileset.splits.names[split_index]
    return PixelAnswer(x=x, y=y, split=split_name, layers=layer_pixels)


@router.get("/{name}/scenes/{scene}/view", name="view")
@run_in_dataset_executor
def get_view(
    dataset: Dataset,
    scene: SceneIndex,
    row: PixelIndex = 0,
    column: PixelIndex = 0,
    height: PixelCount = _MAP_TILE_SIDE,
    width: PixelCount = _MAP_TILE_SIDE,
    layer: LayerName = "image",
    bands: BandNames = None,
    normalize: StretchMode = "zscore",
    date: DateIndex = 0,
    low: StretchLimit = None,
    high: StretchLimit = None,
) -> SceneView:
    """Return the captions, legends and Python code for a displayed part of a scene."""
    tileset = dataset.tileset
    _check_scene_index(tileset, scene)
    scenes = tileset.scenes
    backend = tileset.get_backend(layer)
    renderer = LayerRenderer(backend, parse_band_names(backend.layer, bands), date)
    backend.layer.get_frame_index(scene, date)  # Raises if the scene has no such date.
    stretch = renderer.get_stretch(normalize, low, high)
    series = backend.layer.series
    visible_box = Box(row, column, row + height, column + width).intersect(scenes[scene].grid.box)
    if visible_box is None:
        visible_box = Box(0, 0, _MAP_TILE_SIDE, _MAP_TILE_SIDE)
    return SceneView(
        bands=renderer.band_names,
        stretch=np.column_stack(stretch).tolist(),
        dates=[format_date(time) for time in series.times[series.get_frame_slice(scene)]] if series else [],
        label=scenes.labels.format_label(scene) if scenes.labels else None,
        legends=_create_label_legends(tileset),
        splits=[(format_css_color(get_split_colors(index)), name) for index, name in enumerate(tileset.splits.names)],
        start=_get_initial_box(scenes, scene),
        python=format_python_snippet(tileset, backend, scene, visible_box, renderer.band_names, normalize, date),
    )


def _check_scene_index(tileset: TileSet, scene_index: int) -> None:
    scene_count = len(tileset.scenes)
    if scene_index >= scene_count:
        raise HTTPException(404, f"There is no scene {scene_index}. Indexes run from 0 to {scene_count - 1}.")


def _find_nearest_date(displayed_layer: Layer, target_layer: Layer, scene_index: int, date_index: int) -> int:
    """Return the index of the date of `target_layer` that is nearest to a date of `displayed_layer`."""
    frame_index = displayed_layer.get_frame_index(scene_index, date_index)
    if not displayed_layer.series or not target_layer.series:
        return 0
    target_times = target_layer.series.times[target_layer.get_frame_slice(scene_index)]
    return int(np.abs(target_times - displayed_layer.series.times[frame_index]).argmin())


def _read_layer_pixel(backend: LayerBackend, frame_index: int, box: Box) -> LayerPixel:
    layer = backend.layer
    band_values = read_physical_values(backend, frame_index, box, layer.get_band_indices(None))[:, 0, 0]
    values = replace_nan_with_none(band_values)
    class_name = None
    if layer.classes and values[0] is not None:
        class_name = layer.classes[int(values[0])]
    return LayerPixel(bands=layer.bands, values=values, class_name=class_name)


def _get_initial_box(scenes: Scenes, scene_index: int) -> Box:
    """Return the whole scene, or the first footprint of a mosaic that does not fit on a screen."""
    scene_box = scenes[scene_index].grid.box
    if scenes.footprints is not None and max(scene_box.shape) > _MAX_SCREEN_SIDE:
        return Box(*scenes.footprints[0].tolist())
    return scene_box


def _create_label_legends(tileset: TileSet) -> dict[str, CssLegend]:
    legends = {}
    for name, backend in tileset.backends.items():
        if backend.layer.kind == "classes":
            legends[name] = _create_css_class_legend(backend)
        elif backend.layer.kind == "values":
            stretch = LayerRenderer(backend, None, 0).get_stretch("zscore")
            entries = create_value_legend(stretch, _VALUE_LEGEND_ENTRY_COUNT)
            legends[name] = [(format_css_color(entry.color), f"{entry.value:.4g}") for entry in entries]
    return legends


def _create_css_class_legend(backend: LayerBackend) -> CssLegend:
    """Return the legend of the named classes, or else of the range of class ids in the layer's statistics."""
    layer = backend.layer
    if layer.classes:
        entries = create_class_legend(layer, range(len(layer.classes)))
        return [(format_css_color(entry.color), f"{entry.value} {entry.class_name}") for entry in entries]
    stats = backend.get_stats()
    if not stats.count[0]:
        return []
    entries = create_class_legend(layer, range(int(stats.min[0]), int(stats.max[0]) + 1))
    return [(format_css_color(entry.color), str(entry.value)) for entry in entries]
