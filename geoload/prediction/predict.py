"""The public function `geoload.predict`."""

import logging
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Literal

import torch

from geoload.batching.channels import BandSelection
from geoload.batching.normalization.resolve import NormalizeArgument, load_if_json_path
from geoload.errors import ArgumentError
from geoload.filesystems.urls import is_url, redact_url
from geoload.model.windows import validate_window_shape
from geoload.prediction.existing_maps import ExistingMapPolicy
from geoload.prediction.inputs import UNNORMALIZED_MODES, check_normalize, create_sample_reader, open_inputs
from geoload.prediction.jobs import compute_job_hashes, hash_settings
from geoload.prediction.model import ModelAdapter
from geoload.prediction.output_directory import get_map_path, lock_output_directory
from geoload.prediction.output_encoder import OutputEncoder
from geoload.prediction.runner import PredictionRunner
from geoload.prediction.stitching import OverlapOptions
from geoload.tileset.opening import Source
from geoload.utils.formatting import format_count
from geoload.utils.paths import make_absolute
from geoload.utils.progress import ProgressCallback, show_progress
from geoload.utils.types import PathLike, Shape
from geoload.utils.validation import validate_int

logger = logging.getLogger("geoload")


def predict(
    model: Callable[..., Any],
    source: Source,
    out: PathLike,
    *,
    normalize: NormalizeArgument,
    size: int | Shape = 256,
    overlap: int | None = None,
    output: Literal["classes", "values"] = "classes",
    blend: int | None = None,
    bands: BandSelection = None,
    steps: int | None = None,
    classes: Sequence[str] | None = None,
    threshold: float | None = None,
    flips: bool = False,
    dtype: torch.dtype = torch.float32,
    resample: bool = False,
    overwrite: bool = False,
    batch_size: int = 8,
    device: str | torch.device | None = None,
    progress: ProgressCallback | None = None,
) -> list[Path]:
    """Run a model on overlapping windows of each scene, and write its output as `out/<scene id>.tif`.

    Each map is a Cloud Optimized GeoTIFF on its scene's grid. Pixels that have data in no band are nodata, and windows
    without any data are skipped. A map that is up to date is kept, and the same call resumes an interrupted run.

    Args:
        model: A module or a function from float32 images of (N,C,H,W), or (N,T,C,H,W) for a time series, to scores of
            (N,K,H,W). It may return (N,H,W) for one channel, or a mapping with the scores under `out`. It runs in
            evaluation mode without gradients, and is first called twice on noise, to validate and identify it.
        source: Anything that `geoload.open` accepts, or a `TileSet`. Label layers and splits are not opened.
        out: The local directory for the maps. It is created if necessary, and must be outside the source.
        normalize: The training run's `dataset.normalization`, or the path of a JSON file of it, which also gives the
            defaults of `bands`, `steps` and `classes`. `"none"` and `"raw"` are accepted too.
        size: The side of a window, or its `(height, width)`, in pixels.
        overlap: The number of pixels that neighboring windows share, of which each discards its outer half. The default
            is a quarter of `size`, and at most 32.
        output: `"classes"` writes the class with the highest score, as uint8 with nodata 255, or as uint16 for more
            than 255 classes. `"values"` writes all K channels, as float32 with nodata NaN.
        blend: The number of additional shared pixels over which the scores of neighboring windows are blended
            linearly. The default is at most `overlap`, and at most 32.
        bands: The names of the input channels, in order. `"radar.VV"` stacks a band of another layer, and None is a
            channel of zeros.
        steps: The number of evenly spaced dates to take from a time series.
        classes: The names of the classes, or of the channels of values.
        threshold: The score above which a model with one channel predicts class 1: 0 for logits, and 0.5 for
            probabilities.
        flips: Whether to average the scores over the four flips of each window, which takes four times as long.
        dtype: `torch.bfloat16` or `torch.float16` runs the model under autocast.
        resample: Whether to resample scenes to the training pixel size. Otherwise a difference above 5% is an error.
        overwrite: Whether to compute every map again, and to replace existing maps.
        batch_size: The maximum number of windows in one call of the model.
        device: The device of the batches, to which a module is moved. The default is the module's device, or the CPU.
        progress: A function of the stage, the completed count and the total count. The default shows a progress bar.

    Returns:
        The path of each scene's map, in the order of the scenes, including maps that were kept.

    Raises:
        ArgumentError: An argument is invalid, the scenes lack a band or differ in pixel size, the model fails on noise
            or was exported in training mode, or its class scores are not finite.
        ConfigError: The source's config is invalid, or leaves something ambiguous.
        LayoutError: The model's output has the wrong type, shape or number of channels.
        SourceError: A file, store or service of the source cannot be read.
        StorageError: A map cannot be written, another run is writing to `out`, or a map would replace either a file
            that is not a prediction or, without `overwrite`, a different map.
    """
    output_directory = _validate_output_directory(out)
    overlap_options = OverlapOptions.from_arguments(validate_window_shape("size", size), overlap, blend)
    batch_size = validate_int("batch_size", batch_size)
    model_adapter = ModelAdapter(model, device, dtype, flips)
    normalize = load_if_json_path(normalize)
    check_normalize(normalize)
    with ExitStack() as stack:
        if not progress:
            progress = stack.enter_context(show_progress())
        tileset = open_inputs(source, output_directory, normalize, bands, resample, progress)
        reader = create_sample_reader(tileset, normalize, bands, steps)

        stack.enter_context(model_adapter.use_evaluation_mode())
        sample_shape = reader.get_specs(overlap_options.size)["image"].shape
        model_fingerprint = model_adapter.compute_fingerprint(sample_shape, normalize not in UNNORMALIZED_MODES)
        encoder = OutputEncoder(output, model_adapter, classes, threshold, normalize)

        settings_hash = hash_settings(
            model_fingerprint=model_fingerprint,
            reader=reader,
            overlap_options=overlap_options,
            map_bands=encoder.bands,
            threshold=threshold,
            flips=flips,
            dtype=dtype,
        )
        job_hashes = compute_job_hashes(settings_hash, reader, len(tileset.scenes))
        map_paths = [get_map_path(output_directory, scene_id) for scene_id in tileset.scenes.ids]
        policy = ExistingMapPolicy(output_directory, overwrite, model_adapter.is_fully_traced)
        pending_jobs = policy.select_pending_jobs(map_paths, job_hashes)
        current_count = len(map_paths) - len(pending_jobs)
        if current_count:
            logger.warning("%s: keeping %s, already up to date.", output_directory, format_count(current_count, "map"))

        if pending_jobs:
            stack.enter_context(lock_output_directory(output_directory))
            runner = PredictionRunner(
                scenes=tileset.scenes,
                reader=reader,
                model=model_adapter,
                encoder=encoder,
                overlap_options=overlap_options,
                policy=policy,
                batch_size=batch_size,
                progress=progress,
            )
            runner.run_jobs(pending_jobs)
        policy.remove_markers(job_hashes)
    return map_paths


def _validate_output_directory(out: PathLike) -> Path:
    if is_url(str(out)):
        url = redact_url(str(out))
        raise ArgumentError(f"{url}: maps are written to a disk. Pass a local directory, and then upload it.", path=url)
    return make_absolute(out)
