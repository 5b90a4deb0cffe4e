"""The case that varies dtypes, bands, dates, labels and sizes, against a `.npy` map of precomputed samples."""

import json
import os
import shutil
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import cycle, islice

import numpy as np

import geoload
from benchmarks.harness.geoload_loader import create_geoload_spec
from benchmarks.harness.layouts import CLASS_COUNT, PATCH_SIZE, TRANSFORM, expand_patches, write_raster
from benchmarks.harness.loaders import LoaderSpec, compare_loaders, run_loader, tune_loader
from benchmarks.harness.rounds import compute_medians, print_header, print_row
from benchmarks.harness.workload import Workload, repeat_to_size
from benchmarks.peers.collation import CANDIDATE_OPTIONS
from benchmarks.peers.limits import BareCast, BareWrites
from benchmarks.peers.npy_maps import NpyTileLoader
from geoload.utils.arithmetic import ceil_div

_PATTERN_SIZE = 1024  # of the part of the first scene that is repeated
_CREATION_OPTIONS = {"tiled": True, "interleave": "band"}


@dataclass(frozen=True, kw_only=True)
class DataShape:
    """One square scene, or with `as_chips` a file for each of its windows."""

    band_count: int = 12
    dtype: str = "uint16"
    scene_size: int = 4096
    window_size: int = 256
    batch_size: int = 32
    date_count: int = 0
    selected_band_indices: tuple[int, ...] = ()
    as_chips: bool = False
    label_format: str | None = None
    has_nodata: bool = False


SHAPES = {
    "uint8 RGB": DataShape(band_count=3, dtype="uint8", scene_size=10_240),
    "2 bands of float32": DataShape(band_count=2, dtype="float32", scene_size=6144),
    "224 bands, 128 px, batches of 8": DataShape(
        band_count=224, dtype="int16", scene_size=1024, window_size=128, batch_size=8
    ),
    "36 dates of 4 bands, 128 px, batches of 8": DataShape(
        band_count=4, date_count=36, scene_size=1280, window_size=128, batch_size=8
    ),
    "32 px chips, batches of 256": DataShape(scene_size=3072, window_size=32, batch_size=256, as_chips=True),
    "32 px windows, batches of 256": DataShape(window_size=32, batch_size=256),
    "1,024 px windows, batches of 4": DataShape(scene_size=6144, window_size=1024, batch_size=4),
    "Batches of 1": DataShape(batch_size=1),
    "Batches of 512": DataShape(scene_size=8192, batch_size=512),
    "3 of 12 bands": DataShape(scene_size=6144, selected_band_indices=(3, 2, 1)),
    "Raster labels": DataShape(label_format="raster"),
    "Vector labels": DataShape(label_format="vector"),
    "Half nodata, in 40 px patches": DataShape(has_nodata=True),
}


def report_shapes(workload, round_count):
    """Print a row for each of `SHAPES`."""
    limit_titles = ("Fraction of a bare cast", "Fraction of bare writes", "Python alone")
    print_header("Samples per second", "`TileStream`", "`.npy` map", "Ratio to the map", *limit_titles)
    for label, shape in SHAPES.items():
        shape_workload = write_shape(workload, shape, workload.directory / "shape")
        specs = {
            "stream": create_geoload_spec(),
            "npy": tune_loader(shape_workload, NpyTileLoader, CANDIDATE_OPTIONS),
            "cast": LoaderSpec(BareCast, {}),
            "writes": LoaderSpec(BareWrites, {}),
        }
        rates = compute_medians(compare_loaders(shape_workload, specs, round_count))
        with run_loader(shape_workload, create_geoload_spec(skip_kernels=True)) as measure_round:
            python_rate = measure_round()
        print_row(
            label,
            f"{rates['stream']:,.0f}",
            f"{rates['npy']:,.0f}",
            f"{rates['stream'] / rates['npy']:.2f}",
            f"{rates['stream'] / rates['cast']:.0%}",
            f"{rates['stream'] / rates['writes']:.0%}",
            f"{python_rate:,.0f}",
        )
        shutil.rmtree(shape_workload.directory)


def write_shape(workload, shape, output_directory):
    """Write the pixels of the first scene in `shape`, for geoload and for the peers, and return their workload."""
    pattern = np.stack(list(islice(cycle(workload.read_square(_PATTERN_SIZE)), shape.band_count))).astype(shape.dtype)
    pixels = repeat_to_size(pattern, shape.scene_size)
    patch_count = ceil_div(shape.scene_size, PATCH_SIZE)
    patch_classes = np.random.default_rng(0).integers(0, CLASS_COUNT, (patch_count, patch_count), np.uint8)
    classes = expand_patches(patch_classes, shape.scene_size, shape.scene_size)[None]
    if shape.has_nodata:
        pixels = np.where(classes < CLASS_COUNT // 2, pixels, 0)

    layers = {"image": _write_image_layer(shape, pixels, output_directory)}
    if shape.label_format == "raster":
        write_raster(output_directory / "labels/a.tif", classes, **_CREATION_OPTIONS)
        layers["mask"] = {"files": "labels/{scene}.tif"}
    elif shape.label_format == "vector":
        _write_patch_polygons(output_directory / "labels.geojson", patch_classes)
        layers["mask"] = {"files": "labels.geojson", "attribute": "class", "background": 0}
    config_path = output_directory / "config.yaml"
    config_path.write_text(json.dumps({"layers": layers}))

    dataset_options = {"size": shape.window_size}
    if shape.selected_band_indices:
        dataset_options["bands"] = [str(index + 1) for index in shape.selected_band_indices]
        pixels = pixels[list(shape.selected_band_indices)]
    samples = _split_into_windows(pixels, shape.window_size)
    if shape.date_count:
        samples = np.stack([samples] * shape.date_count, axis=1)
    normalization = geoload.TileDataset(config_path, **dataset_options).normalization
    shape_workload = Workload(
        directory=output_directory,
        source=str(config_path),
        dataset_options=dataset_options,
        batch_size=shape.batch_size,
        sample_shape=samples.shape[1:],
        sample_count=len(samples),
        raw_mean=list(normalization["mean"].values()),
        raw_std=list(normalization["std"].values()),
        has_nodata=shape.has_nodata,
    )
    np.save(shape_workload.tiles_path, samples)
    if shape.label_format:
        np.save(shape_workload.masks_path, _split_into_windows(classes, shape.window_size).squeeze(1))
    os.sync()
    return shape_workload


def _write_image_layer(shape, pixels, output_directory):
    """Write the files of the layer `image`, and return its config."""
    if shape.as_chips:
        for index, chip in enumerate(_split_into_windows(pixels, shape.window_size)):
            write_raster(output_directory / f"image/{index}.tif", chip)
    elif shape.date_count:
        for date_index in range(shape.date_count):
            acquisition_date = date(2020, 1, 1) + timedelta(days=10 * date_index)
            write_raster(output_directory / f"image/a_{acquisition_date}.tif", pixels, **_CREATION_OPTIONS)
        return {"files": "image/{scene}_{time}.tif"}
    else:
        nodata = 0 if shape.has_nodata else None
        write_raster(output_directory / "image/a.tif", pixels, nodata=nodata, **_CREATION_OPTIONS)
    return {"files": "image/{scene}.tif"}


def _write_patch_polygons(path, patch_classes):
    corner_offsets = ((0, 0), (1, 0), (1, 1), (0, 1), (0, 0))
    features = []
    for (row, column), class_index in np.ndenumerate(patch_classes):
        ring = [TRANSFORM @ (PATCH_SIZE * (column + x), PATCH_SIZE * (row + y)) for x, y in corner_offsets]
        geometry = {"type": "Polygon", "coordinates": [ring]}
        features.append({"type": "Feature", "properties": {"class": int(class_index)}, "geometry": geometry})
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    path.write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))


def _split_into_windows(pixels, size):
    """Return square (band, y, x) `pixels` as (window, band, y, x), in row-major order."""
    band_count, height, _ = pixels.shape
    grid = pixels.reshape(band_count, height // size, size, height // size, size)
    return grid.transpose(1, 3, 0, 2, 4).reshape(-1, band_count, size, size)
