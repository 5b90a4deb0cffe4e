"""The case that zooms and rotates labeled random crops on the CPU."""

import math
import os
from dataclasses import replace
from functools import partial

import torch
from affine import Affine

import geoload
from benchmarks.harness.geoload_loader import GeoloadLoader, create_geoload_spec
from benchmarks.harness.labeled_scenes import BAND_COUNT, PATTERN_SIZE, write_labeled_scenes
from benchmarks.harness.loaders import compare_loaders, run_loader, tune_loader
from benchmarks.harness.rounds import CORE_COUNT, print_comparison, print_header, print_row
from benchmarks.harness.workload import TILE_SIZE, remove_output
from benchmarks.peers.warp_loaders import (
    OPENCV_GROUP_SIZE,
    OpenCvWriter,
    TorchvisionWriter,
    Warp,
    WarpLoader,
    compute_max_source_side,
    transform_with_torchvision,
    write_interleaved_scenes,
)
from examples.serving import run_service

AUGMENTATIONS = {
    "zoom": geoload.RandomAffine(scale=(0.5, 2)),
    "zoom and rotation": geoload.RandomAffine(scale=(0.5, 2), degrees=180),
}
# Each peer has a writer, and the numbers of interleaved bands among which it is tuned.
_PEERS = {
    "torchvision v2": (TorchvisionWriter, (1, BAND_COUNT)),
    "OpenCV, without antialiasing": (OpenCvWriter, (1, OPENCV_GROUP_SIZE)),
}
_PARALLELISM_OPTIONS = [
    {"worker_count": 0, "thread_count": 1},
    {"worker_count": 0, "thread_count": CORE_COUNT},
    {"worker_count": CORE_COUNT, "thread_count": 1},
]
_CHECKED_SCALES = (0.8, 1.6)  # Their source squares have even sides, so all libraries can share one center.
_MAX_MEAN_DIFFERENCE = 0.1  # in standard deviations
_MIN_LABEL_AGREEMENT = 0.98  # An offset of one pixel changes over 2% of the labels.
_SMALL_SIZE = 64
_SMALL_BAND_COUNT = 4
_SMALL_BATCH_SIZE = 256


def report_affine(workload, round_count):
    """Compare `RandomAffine` with its peers, and measure it with other shapes, sources and loaders."""
    labeled_workload = write_labeled_scenes(workload.read_square(PATTERN_SIZE), workload.directory / "affine")
    for group_size in (OPENCV_GROUP_SIZE, BAND_COUNT):
        write_interleaved_scenes(labeled_workload, group_size)
    os.sync()
    check_peers(labeled_workload)
    for name, augmentation in AUGMENTATIONS.items():
        _report_peers(labeled_workload, name, augmentation, round_count)
    _report_variants(labeled_workload)
    remove_output(labeled_workload.directory)


def check_peers(workload):
    """Print how each peer's samples differ from geoload's with the same geometry, and exit if they differ too much."""
    references = [_read_reference(workload, scale, degrees) for scale in _CHECKED_SCALES for degrees in (0, 180)]
    print_header("Peer", "Interleaved bands", "Largest mean difference, in standard deviations", "Equal labels")
    for label, (writer_class, group_sizes) in _PEERS.items():
        for group_size in group_sizes:
            writer = writer_class(workload, None, group_size)
            differences, agreements = zip(*(_compare_sample(writer, *item) for item in references), strict=True)
            print_row(label, group_size, f"{max(differences):.4f}", f"{min(agreements):.1%}")
            if max(differences) > _MAX_MEAN_DIFFERENCE or min(agreements) < _MIN_LABEL_AGREEMENT:
                raise SystemExit(
                    f"{label} with group_size={group_size} does not compute geoload's samples. The mean differences "
                    f"are {differences}, and the fractions of equal labels are {agreements}."
                )


def _read_reference(workload, scale, degrees):
    """Return one of geoload's samples whose source lies inside its scene, and the `Warp` that its `transform` gives."""
    augmentation = geoload.RandomAffine(scale=(scale, scale), degrees=degrees)
    dataset = geoload.TileDataset(workload.source, size=TILE_SIZE, augment=augmentation)
    dataset.set_epoch(0)  # This makes the angle the same in every run.
    tiles_per_row = workload.scene_shapes[0][1] // TILE_SIZE
    sample = dataset[tiles_per_row + 1]
    scene_transform = Affine(*dataset.tileset.scenes[int(sample["scene"])].grid.transform[:6])
    to_source = ~scene_transform @ Affine(*sample["transform"].flatten().tolist()[:6])
    column, row = to_source @ (TILE_SIZE / 2, TILE_SIZE / 2)
    angle = math.degrees(math.atan2(to_source.d, to_source.a)) if degrees else 0
    return sample, Warp(scale, angle, round(row), round(column))


def _compare_sample(writer, sample, warp):
    """Return the mean absolute difference of the writer's image from the sample's, and the fraction of equal labels."""
    image = torch.empty_like(sample["image"])
    mask = torch.empty_like(sample["mask"])
    writer.write_sample(int(sample["scene"]), warp, image, mask)
    return (image - sample["image"]).abs().mean().item(), (mask == sample["mask"]).float().mean().item()


def _report_peers(workload, name, augmentation, round_count):
    specs = {"`TileStream`, `RandomAffine`": create_geoload_spec(random_crops=True, augment=augmentation)}
    for label, (writer_class, group_sizes) in _PEERS.items():
        candidate_options = [
            options | {"writer_class": writer_class, "augmentation": augmentation, "group_size": group_size}
            for options in _PARALLELISM_OPTIONS
            for group_size in group_sizes
        ]
        specs[label] = tune_loader(workload, WarpLoader, candidate_options)
    transform_options = {
        "random_crops": True,
        "size": compute_max_source_side(augmentation),
        "transform": partial(transform_with_torchvision, augmentation),
    }
    candidate_options = [transform_options | {"worker_count": count} for count in (None, CORE_COUNT)]
    specs["geoload, torchvision as `transform`"] = tune_loader(workload, GeoloadLoader, candidate_options)
    results = compare_loaders(workload, specs, round_count)
    print_comparison(f"Labeled crops per second, {name}", results, ["torchvision v2"])


def _report_variants(workload):
    """Print geoload's rates alone, from one round of each."""

    def print_variant(label, variant_workload, **options):
        rates = []
        for augmentation in (None, *AUGMENTATIONS.values()):
            spec = create_geoload_spec(random_crops=True, augment=augmentation, **options)
            with run_loader(variant_workload, spec) as measure_round:
                rates.append(measure_round())
        print_row(label, *(f"{rate:,.0f}" for rate in rates))

    small_workload = replace(
        workload,
        dataset_options={"size": _SMALL_SIZE, "bands": list(map(str, workload.band_numbers[:_SMALL_BAND_COUNT]))},
        batch_size=_SMALL_BATCH_SIZE,
        sample_shape=(_SMALL_BAND_COUNT, _SMALL_SIZE, _SMALL_SIZE),
    )
    print_header("Labeled crops per second", "No augmentation", *(name.capitalize() for name in AUGMENTATIONS))
    print_variant("`TileStream`", workload)
    print_variant(f"{_SMALL_SIZE} px, {_SMALL_BAND_COUNT} bands, batches of {_SMALL_BATCH_SIZE}", small_workload)
    print_variant("From an lz4 store", workload, source=workload.ensure_store("lz4"))
    with run_service(workload.source) as dataset_url:
        print_variant("Through the service", workload, source=dataset_url)
    print_variant("The stock `DataLoader`, one worker per core", workload, worker_count=CORE_COUNT)
