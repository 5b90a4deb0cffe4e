"""Batches that share memory with a DataLoader worker or with each other behave like independent batches."""

import io
import multiprocessing
import os

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import DataLoader, default_collate

import geoload
from geoload.batching.fields import FieldSpec
from geoload.training import worker_ipc
from geoload.training.batch_output import HostOutput
from tests.support.samples import assert_same_bits
from tests.support.tiled_scene import TILES, write_tiled_scene


@pytest.fixture
def dataset(tmp_path):
    return geoload.TileDataset(write_tiled_scene(tmp_path), normalize="raw")


def test_small_batches_that_are_read_together_have_separate_storages(tmp_path):
    dataset = geoload.TileDataset(write_tiled_scene(tmp_path), size=64, normalize="raw")
    batches = list(geoload.TileStream(dataset, batch_size=5))
    assert [len(batch["scene"]) for batch in batches] == [5] * 28 + [4]
    assert_same_bits(batches[20], default_collate([dataset[index] for index in range(100, 105)]))
    saved_batch = io.BytesIO()
    torch.save(batches[20], saved_batch)
    assert saved_batch.tell() < 1.2 * batches[20]["image"].nbytes


def test_modifying_pinned_batch_does_not_invalidate_gradient_of_another():
    output = HostOutput(dict.fromkeys(["image", "scene"], FieldSpec((), "float32", ())), is_pinned=False)
    group = output.allocate_batch(4)  # Without a GPU, memory cannot be pinned.
    pinned_output = output._replace(is_pinned=True)
    first_batch = pinned_output.take_rows(group, slice(0, 2))
    second_batch = pinned_output.take_rows(group, slice(2, 4))
    loss = (first_batch["image"] * torch.ones(2, requires_grad=True)).sum()
    second_batch["image"].mul_(2)
    loss.backward()


def collate_with_block_count(samples):
    batch = default_collate(samples)
    batch["block_count"] = len(worker_ipc.list_block_sizes())
    return batch


def test_worker_reuses_block_only_after_its_views_are_released(dataset):
    loader = DataLoader(dataset, sampler=[*range(9)] * 5, num_workers=1, collate_fn=collate_with_block_count)
    view_by_step = {}
    for step, batch in enumerate(loader):
        assert type(batch) is dict
        np.testing.assert_array_equal(batch["image"][0], TILES[step % 9])
        if step % 15 == 0:
            view_by_step[step] = batch["image"][0, 1:].numpy()
    assert batch["block_count"] <= 9
    for step, view in view_by_step.items():
        np.testing.assert_array_equal(view, TILES[step % 9, 1:])


def collate_with_views(samples):
    batch = default_collate(samples)
    image = batch["image"]
    batch["image"] = image.mT
    batch["original"] = image
    batch["slice"] = image[:, :2]
    batch["bits"] = image.view(torch.int32)
    batch["bfloat16"] = torch.ones(2).bfloat16()
    batch["empty"] = torch.ones(0)
    return batch


def collate_as_tuple(samples):
    return tuple(default_collate(samples).values())


@pytest.mark.parametrize("collate", [collate_with_views, collate_as_tuple])
def test_result_of_custom_collate_function_arrives_unchanged(dataset, collate):
    expected = list(DataLoader(dataset, num_workers=0, collate_fn=collate))
    actual = list(DataLoader(dataset, num_workers=1, collate_fn=collate))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def collate_with_strided_and_conjugate_tensors(samples):
    batch = default_collate(samples)
    batch["row"] = batch["origin"][:, 0]
    batch["conjugate"] = torch.tensor([1j]).conj()
    return batch


def test_small_tensors_of_any_layout_arrive(dataset):
    collate = collate_with_strided_and_conjugate_tensors
    batch = next(iter(DataLoader(dataset, sampler=[5], num_workers=1, collate_fn=collate, timeout=10)))
    assert batch["row"].tolist() == [256]


def test_batch_that_forked_process_holds_is_not_overwritten(dataset):
    def compare_in_child():
        is_epoch_finished.wait()
        os._exit(0 if np.array_equal(retained_images[0], TILES[0]) else 1)

    context = multiprocessing.get_context("fork")
    batches = iter(DataLoader(dataset, num_workers=1))
    retained_images = [next(batches)["image"][0].numpy()]
    is_epoch_finished = context.Event()
    child = context.Process(target=compare_in_child)
    child.start()
    retained_images.clear()
    assert sum(1 for _ in batches) == 8
    is_epoch_finished.set()
    child.join()
    assert child.exitcode == 0


@pytest.mark.parametrize("worker_count", [0, 1])
def test_view_stays_valid_after_its_tensor_moves_to_shared_memory(dataset, worker_count):
    batches = iter(DataLoader(dataset, num_workers=worker_count))
    image = next(batches)["image"]
    view = image.numpy()
    image.share_memory_()  # Putting the tensor on a queue does this.
    assert sum(1 for _ in batches) == 8
    np.testing.assert_array_equal(view[0], TILES[0])


def count_file_descriptors(samples):
    return psutil.Process().num_fds()


def test_single_samples_in_worker_hold_no_file_descriptors(dataset):
    batch_indices = [[0], [*range(18)] * 2]
    count_with_one_sample, count_with_many_samples = DataLoader(
        dataset + dataset, batch_sampler=batch_indices, num_workers=1, collate_fn=count_file_descriptors
    )
    assert count_with_many_samples < count_with_one_sample + 10


def count_block_bytes(samples):
    return sum(worker_ipc.list_block_sizes())


def test_worker_frees_blocks_of_sizes_that_it_no_longer_uses(dataset):
    batch_indices = [[0] * batch_size for batch_size in range(1, 13)]
    *_, final_bytes = DataLoader(dataset, batch_sampler=batch_indices, num_workers=1, collate_fn=count_block_bytes)
    largest_batch_bytes = 12 * TILES[0].size * np.dtype("float32").itemsize
    assert final_bytes < 3 * largest_batch_bytes
