"""The routes that return a dataset's description, scenes, splits and statistics."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import APIRouter, Query, Request

from geoload.backends.service.messages import MAX_PAGE_SIZE, Percentiles, SceneJson, ScenePage
from geoload.errors import ArgumentError
from geoload.model.dataset_description import Description, SplitsJson
from geoload.model.layer_description import StatsJson
from geoload.model.stats import replace_nan_with_none
from geoload.tileset.tileset import TileSet
from geoload_service.routes.dependencies import Dataset, run_in_dataset_executor
from geoload_service.routes.parameters import LayerName

router = APIRouter()
SplitName = Annotated[str | None, Query(description="A split's name. Default: all the data.", examples=["train"])]


@router.get("", name="list_datasets")
async def list_datasets(request: Request) -> dict[str, Description]:
    """Return the description of every dataset, by the name that it has in URLs."""
    return {name: dataset.description for name, dataset in request.app.state.datasets.items()}


@router.get("/{name}", name="describe")
async def describe_dataset(dataset: Dataset) -> Description:
    """Return the dataset's layers, bands, axes, statistics and version."""
    return dataset.description


@router.get("/{name}/scenes", name="scenes")
@run_in_dataset_executor
def list_scenes(
    dataset: Dataset,
    start: Annotated[int, Query(ge=0, description="The number of scenes to skip.")] = 0,
    limit: Annotated[
        int, Query(ge=1, le=MAX_PAGE_SIZE, description="The page size. With many bands or dates, a page is smaller.")
    ] = 1000,
    find: Annotated[str, Query(max_length=1000, description="Text that the scene id contains, in any case.")] = "",
) -> ScenePage:
    """Return one page of scenes, in the order of their indexes."""
    matching_indices = _find_scenes(dataset.tileset.scenes.ids, find)
    scenes: list[SceneJson] = []
    scale_count = 0
    for scene_index in matching_indices[start : start + limit]:
        scene = _describe_scene(dataset.tileset, scene_index)
        scenes.append(scene)
        scale_count += sum(len(frame_scales) for layer_scales in scene.scale.values() for frame_scales in layer_scales)
        if scale_count > dataset.limits.max_scales_per_page:
            break
    end = start + len(scenes)
    next_start = end if end < len(matching_indices) else None
    return ScenePage(total=len(matching_indices), next=next_start, scenes=scenes)


@router.get("/{name}/splits", name="splits")
@run_in_dataset_executor
def get_splits(dataset: Dataset) -> SplitsJson:
    """Return the splits' names, and their regions as split, scene, top, left, bottom and right."""
    return SplitsJson.from_splits(dataset.tileset.splits)


@router.get("/{name}/stats", name="stats")
@run_in_dataset_executor
def get_stats(dataset: Dataset, layer: LayerName = "image", split: SplitName = None) -> StatsJson:
    """Return the statistics of all the data, or of one split. The first request for a split computes them."""
    return StatsJson.from_stats(dataset.tileset.stats(layer, split))


@router.get("/{name}/percentiles", name="percentiles")
@run_in_dataset_executor
def get_percentiles(dataset: Dataset, layer: LayerName = "image", split: SplitName = None) -> Percentiles:
    """Return the parameters of `normalize=percentile`. The first request computes them."""
    backend = dataset.tileset.get_backend(layer)
    if backend.value_format != "packed":
        raise ArgumentError(
            f"Layer {layer!r} is stored as {backend.value_format}, already normalized. Serve a packed store."
        )
    selected_split = None if split is None else dataset.tileset.splits.named(split)
    low, high = backend.get_percentiles(selected_split)
    return Percentiles(low=replace_nan_with_none(low), high=replace_nan_with_none(high))


def _find_scenes(scene_ids: Sequence[str], text: str) -> Sequence[int]:
    """Return the indices of the scenes whose id contains `text`, ignoring case."""
    if not text:
        return range(len(scene_ids))
    folded_text = text.casefold()
    return [index for index, scene_id in enumerate(scene_ids) if folded_text in scene_id.casefold()]


def _describe_scene(tileset: TileSet, scene_index: int) -> SceneJson:
    scenes = tileset.scenes
    scales = {}
    offsets = {}
    times = {}
    for name, layer in tileset.layers.items():
        frames = layer.get_frame_slice(scene_index)
        scales[name] = layer.scale[frames].tolist()
        offsets[name] = layer.offset[frames].tolist()
        if layer.series:
            times[name] = layer.series.times[frames].tolist()
    height, width = scenes.shapes[scene_index].tolist()
    return SceneJson(
        index=scene_index,
        id=scenes.ids[scene_index],
        crs=scenes.crs[scene_index],
        height=height,
        width=width,
        transform=scenes.transforms[scene_index].tolist(),
        scale=scales,
        offset=offsets,
        times=times,
        label=scenes.labels.values[scene_index].tolist() if scenes.labels else None,  # NaN is serialized as null.
    )
