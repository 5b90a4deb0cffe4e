"""Images that are converted to another dtype and memory format on the host."""

import torch

from tests.support.transform_source import read_crop_batch


def test_half_precision_images_are_clamped_and_channels_last(imagery_directory):
    small_values = dict.fromkeys(["B02", "B03", "B8A"], 0.1)  # The resulting z-scores exceed the range of float16.
    normalize = {"mean": small_values, "std": small_values, "check_values": False}
    float32_image = read_crop_batch(imagery_directory, normalize=normalize)["image"]
    for dtype in (torch.bfloat16, torch.float16):
        stream_options = {"dtype": dtype, "channels_last": True}
        actual = read_crop_batch(imagery_directory, normalize=normalize, stream_options=stream_options)["image"]
        assert actual.is_contiguous(memory_format=torch.channels_last)
        assert actual.isfinite().all()
        assert torch.equal(actual, float32_image.clamp(max=torch.finfo(dtype).max).to(dtype))


def test_images_are_cast_in_inference_mode(imagery_directory):
    stream_options = {"dtype": torch.bfloat16}
    expected = read_crop_batch(imagery_directory, stream_options=stream_options)["image"]
    with torch.inference_mode():
        actual = read_crop_batch(imagery_directory, stream_options=stream_options)["image"]
    assert torch.equal(actual, expected)
