"""The order of work between geoload's CUDA stream and the caller's. All but the last tests use mock streams."""

from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch

from geoload.training.cuda import work_queue
from geoload.training.cuda.transfer import transfer_batches
from geoload.training.cuda.work_queue import WorkQueue
from tests.support.cuda import requires_cuda

MEBIBYTE = 1 << 20


@pytest.fixture
def mock_cuda(monkeypatch):
    """Return a mock whose attributes `side` and `caller` are the two streams. Its events never complete."""
    mock = Mock()
    monkeypatch.setattr(work_queue, "get_side_stream", lambda device: mock.side)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: mock.caller)
    monkeypatch.setattr(torch.cuda, "Event", lambda blocking: Mock(query=lambda: False))
    monkeypatch.setattr(torch.cuda, "stream", nullcontext)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    return mock


def create_mock_tensor(is_cuda):
    return Mock(spec=torch.Tensor, is_cuda=is_cuda)


def test_caller_waits_on_its_stream_and_not_on_the_host(mock_cuda):
    queue = WorkQueue(torch.device("cuda", 0))
    event = queue.record_event(MEBIBYTE)
    tensor = create_mock_tensor(is_cuda=True)
    queue.release_to_caller([tensor, "text"], [event])
    event.record.assert_called_once_with(mock_cuda.side)
    mock_cuda.caller.wait_event.assert_called_once_with(event)
    tensor.record_stream.assert_called_once_with(mock_cuda.caller)
    event.synchronize.assert_not_called()


@pytest.mark.parametrize("is_cuda", [False, True])
def test_side_stream_waits_only_for_tensors_that_are_already_on_gpu(mock_cuda, is_cuda):
    WorkQueue(torch.device("cuda", 0)).acquire_from_caller([create_mock_tensor(is_cuda)])
    expected_events = [mock_cuda.caller.record_event.return_value] if is_cuda else []
    assert [call.args[0] for call in mock_cuda.side.wait_event.call_args_list] == expected_events


@pytest.mark.parametrize(("held_mebibytes", "expected_wait_count"), [(10, 0), (100, 4), (1000, 4)])
def test_host_waits_only_when_pending_work_holds_too_much_memory(mock_cuda, held_mebibytes, expected_wait_count):
    queue = WorkQueue(torch.device("cuda", 0))
    events = [queue.record_event(held_mebibytes * MEBIBYTE) for _ in range(6)]
    assert [event.synchronize.called for event in events] == [index < expected_wait_count for index in range(6)]


@requires_cuda
def test_transfer_waits_for_pending_gpu_work():
    def generate_batches():
        for batch_index in range(4):
            image = torch.zeros(1000, device="cuda")
            torch.cuda._sleep(50_000_000)
            yield {"image": image.add_(batch_index)}

    def cast_images(batch):
        return {"image": batch["image"].half()}

    batches = transfer_batches(generate_batches(), torch.device("cuda"), dict, cast_images)
    assert [batch["image"].mean().item() for batch in batches] == [0, 1, 2, 3]
