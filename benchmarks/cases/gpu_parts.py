"""The parts of the GPU case. Each takes a labeled workload and `DeviceSettings`, and returns whether a row failed."""

from functools import partial
from importlib.util import find_spec

import torch

import geoload
from benchmarks.cases.affine import AUGMENTATIONS
from benchmarks.harness.device_rates import RateTable, measure_rates
from benchmarks.harness.layouts import CLASS_COUNT
from benchmarks.harness.rounds import CORE_COUNT, print_header, print_row
from benchmarks.harness.workload import TILE_SIZE
from benchmarks.peers.device_loaders import (
    iter_data_loader_batches,
    iter_device_copies,
    iter_kornia_batches,
    iter_pinned_copies,
)

_EPOCH_SAMPLE_COUNT = 1 << 22
_DEVICE_CACHE = "4GB"  # It holds all tiles.
_TRAINING_ROUND_COUNT = 2


def report_host_cache(workload, settings):
    """Compare streams from the host's cache with bare copies."""
    table = RateTable(settings, "Labeled crops per second, from the host's cache", "bare copies")
    table.measure_baseline("Bare copies of pinned bytes", partial(iter_pinned_copies, workload, settings))
    create_stream = partial(_create_stream, workload, settings, workload.batch_size)
    table.measure_row("`TileStream`", create_stream)
    table.measure_row("`TileStream`, zoom and rotation", partial(create_stream, AUGMENTATIONS["zoom and rotation"]))
    return table.has_failed


def report_device_cache(workload, settings):
    """Compare streams from `device_cache` with the bandwidth of the device's memory."""
    table = RateTable(settings, "Labeled crops per second, from `device_cache`", "bare copies")
    table.measure_baseline("Bare copies within the device", partial(iter_device_copies, workload, settings))
    create_stream = partial(_create_stream, workload, settings, settings.large_batch_size, device_cache=_DEVICE_CACHE)
    table.measure_row("`TileStream`", create_stream)
    for name, augmentation in AUGMENTATIONS.items():
        table.measure_row(f"`TileStream`, {name}", partial(create_stream, augmentation))
    return table.has_failed


def report_training(workload, settings, size):
    """Compare a ResNet-18 on streams of `size` px with the same model on a batch that never changes."""
    options = {"size": size, "dtype": torch.bfloat16, "channels_last": True}
    create_stream = partial(_create_stream, workload, settings, settings.large_batch_size, "d4", **options)
    constant_batch = {key: tensor.clone() for key, tensor in next(iter(create_stream())).items()}
    baseline_label = "A batch that never changes"
    train_on_batch = _create_training_step(len(workload.band_numbers), settings.device)
    print_header(f"ResNet-18, crops of {size} px per second", "Rate", baseline_label, "Ratio")
    for label, device_cache in {"From the host's cache": 0, "From `device_cache`": _DEVICE_CACHE}.items():
        loaders = {baseline_label: [constant_batch], label: create_stream(device_cache=device_cache)}
        rates = measure_rates(settings, loaders, train_on_batch, _TRAINING_ROUND_COUNT)
        ratio = rates[label] / rates[baseline_label]
        print_row(label, f"{rates[label]:,.0f}", f"{rates[baseline_label]:,.0f}", f"{ratio:.1%}")
    return False


def report_data_loader(workload, settings):
    """Compare a stream from the host's cache with a `DataLoader`, at several numbers of workers and threads."""
    table = RateTable(settings, "Labeled crops per second, against a `DataLoader`", "the fastest `DataLoader`")
    counts = sorted({max(1, CORE_COUNT // 4), max(1, CORE_COUNT // 2), CORE_COUNT})
    candidates = [(count, 1) for count in counts] + [(0, count) for count in sorted({1, *counts})]
    for worker_count, thread_count in candidates:
        create_loader = partial(iter_data_loader_batches, workload, settings, worker_count, thread_count)
        table.measure_baseline(f"`DataLoader`, workers: {worker_count}, threads: {thread_count}", create_loader)
    table.measure_row("`TileStream`", partial(_create_stream, workload, settings, workload.batch_size))
    return table.has_failed


def report_kornia(workload, settings):
    """Compare zoom and rotation from `device_cache` with Kornia's, of tiles that are on the device."""
    if find_spec("kornia") is None:
        print("\nKornia is not installed, so its part is skipped.", flush=True)
        return False
    augmentation = AUGMENTATIONS["zoom and rotation"]
    table = RateTable(settings, "Labeled crops per second, with zoom and rotation", "the fastest of Kornia")
    create_loader = partial(iter_kornia_batches, workload, settings, augmentation)
    table.measure_baseline("Kornia's `RandomAffine`", partial(create_loader, use_module=True))
    table.measure_baseline("Kornia's `warp_affine`", partial(create_loader, use_module=False))
    create_stream = partial(_create_stream, workload, settings, settings.large_batch_size, augmentation)
    table.measure_row("`TileStream`, from `device_cache`", partial(create_stream, device_cache=_DEVICE_CACHE))
    return table.has_failed


PARTS = {
    "host-cache": report_host_cache,
    "device-cache": report_device_cache,
    "train-64": partial(report_training, size=64),
    "train-256": partial(report_training, size=TILE_SIZE),
    "dataloader": report_data_loader,
    "kornia": report_kornia,
}


def _create_stream(workload, settings, batch_size, augmentation=None, size=TILE_SIZE, **stream_options):
    sampler = geoload.RandomCrops(_EPOCH_SAMPLE_COUNT)
    dataset = geoload.TileDataset(workload.source, size=size, sampler=sampler, augment=augmentation)
    return geoload.TileStream(dataset, batch_size=batch_size, device=settings.device, **stream_options)


def _create_training_step(band_count, device):
    """Return a function that trains a ResNet-18 on one batch, to predict the label of each crop's first pixel."""
    from torchvision.models import resnet18

    torch.backends.cudnn.benchmark = True
    model = resnet18(num_classes=CLASS_COUNT)
    model.conv1 = torch.nn.Conv2d(band_count, 64, 7, stride=2, padding=3, bias=False)
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, fused=True)

    def train_on_batch(batch):
        optimizer.zero_grad()
        with torch.autocast(torch.device(device).type, torch.bfloat16):
            loss = torch.nn.functional.cross_entropy(model(batch["image"]), batch["mask"][:, 0, 0])
        loss.backward()
        optimizer.step()

    return train_on_batch
