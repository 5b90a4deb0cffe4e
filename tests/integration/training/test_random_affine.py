"""`RandomAffine` and `views` on the CPU, against references that know a sample's geometry only from its `transform`."""

import math

import numpy as np
import pytest
import torch
from rasterio.warp import transform as transform_points
from torch.nn.functional import interpolate
from torch.utils.data import DataLoader

import geoload
from geoload.transforms import BandDropout, BandGain, Lambda, OneHot, trace
from tests.support.imagery import TRANSFORM, create_noise, write_layers_config, write_raster
from tests.support.random_sources import DTYPES, write_random_source
from tests.support.resampling import compute_source_positions, get_pixel_affine, resample_bilinear, resample_nearest
from tests.support.samples import assert_same_bits
from tests.support.streams import read_single_batch
from tests.support.transform_source import write_pattern_source

ANY_ROTATION = geoload.RandomAffine(scale=(0.5, 2), degrees=180, flips=True)


def read_crops(source, sample_count, augment=ANY_ROTATION, **options):
    options = {"normalize": "raw", "sampler": geoload.RandomCrops(sample_count)} | options
    return read_single_batch(geoload.TileDataset(source, augment=augment, **options))


def iter_samples(batch):
    for row in range(len(batch["scene"])):
        yield {key: tensor[row].numpy() for key, tensor in batch.items()}


def write_coordinate_scene(directory, shape, **settings):
    """Return a config whose two bands hold the y and the x of each pixel's center."""
    write_raster(directory / "a.tif", np.indices(shape).astype("float32") + 0.5)
    return write_layers_config(directory, image={"files": "a.tif"}, **settings)


def get_split_mask(tileset, split, shape):
    is_in_split = np.zeros(shape, bool)
    for top, left, bottom, right in tileset.splits.named(split).regions.boxes:
        is_in_split[top:bottom, left:right] = True
    return is_in_split


def assert_matches_reference(sample, layers, is_visible):
    size = sample["mask"].shape
    affine = get_pixel_affine(sample["transform"])
    is_valid_by_key = {key: ~np.ma.getmaskarray(pixels) & is_visible for key, pixels in layers.items()}
    for key, validity_key in (("image", "valid"), ("radar", "radar_valid")):
        values = layers[key].filled(0)
        expected = resample_bilinear(values, is_valid_by_key[key], affine, size)
        tolerance = 1e-4 * np.abs(values.astype(float)).max()  # The reference infers the radius from rounded steps.
        np.testing.assert_allclose(sample[key], expected.reshape(sample[key].shape), rtol=0, atol=tolerance)
        expected_validity = resample_nearest(is_valid_by_key[key], affine, size).any(axis=1)
        np.testing.assert_array_equal(sample[validity_key], expected_validity.reshape(sample[validity_key].shape))
    has_image = sample["valid"].reshape(-1, *size).any(axis=0)
    for key, fill_value in (("mask", -100), ("height", np.nan)):
        is_labeled = resample_nearest(is_valid_by_key[key][0, 0], affine, size) & has_image
        labels = resample_nearest(layers[key].data[0, 0], affine, size).astype(sample[key].dtype)
        np.testing.assert_array_equal(sample[key], np.where(is_labeled, labels, fill_value))


@pytest.mark.parametrize("dtype", DTYPES)
def test_random_source_matches_reference(tmp_path, dtype):
    seed = DTYPES.index(dtype)
    generator = np.random.default_rng(seed)
    shape = [(5, 7), (90, 530), (530, 70), (33, 41)][seed % 4]
    split_block = 16 if seed % 3 == 1 else None
    band_count = [1, 3, 19][seed % 3]
    source = write_random_source(tmp_path, generator, dtype, shape, band_count, 1 + seed % 2, split_block)
    tileset = geoload.open(source.config)
    is_visible = get_split_mask(tileset, "train", shape) if split_block else np.ones(shape, bool)
    size = tuple(generator.integers(1, 8 if shape == (5, 7) else 32, 2).tolist())
    augment = geoload.RandomAffine(scale=(0.25, 3), degrees=180 if seed % 5 else 0, flips=True)
    batch = read_crops(tileset, 8, augment, size=size, split="train" if split_block else None)
    assert batch["valid"].any()
    for sample in iter_samples(batch):
        assert_matches_reference(sample, source.layers, is_visible)


@pytest.mark.parametrize(("scale", "size"), [(0.125, (3, 70)), (0.55, (70, 300)), (1.3, (290, 20)), (16, (70, 300))])
def test_window_of_several_blocks_matches_reference(tmp_path, scale, size):
    source = write_random_source(tmp_path, np.random.default_rng(0), "uint16", (300, 560), 3)
    batch = read_crops(source.config, 3, geoload.RandomAffine(scale=(scale, scale), degrees=180), size=size)
    for sample in iter_samples(batch):
        assert_matches_reference(sample, source.layers, True)


def test_isolated_valid_pixels_keep_their_value_when_zooming_out(tmp_path):
    pixels = np.zeros((1, 256, 256), "uint16")
    pixels[:, ::9, ::9] = 1000
    augment = geoload.RandomAffine(scale=(0.125, 0.14), degrees=180)
    batch = read_crops(write_raster(tmp_path / "a.tif", pixels, nodata=0), 8, augment, size=32)
    assert batch["valid"].sum() > 20
    np.testing.assert_allclose(batch["image"][:, 0][batch["valid"]], 1000, rtol=1e-6)


def test_pixels_hold_the_coordinates_that_transform_gives(tmp_path):
    config = write_coordinate_scene(tmp_path, (600, 600))
    augment = geoload.RandomAffine(scale=(1, 4), degrees=180, flips=True)
    for sample in iter_samples(read_crops(config, 20, augment, size=48)):
        positions = np.stack(compute_source_positions(get_pixel_affine(sample["transform"]), (48, 48)))
        is_interior = ((positions >= 0.5) & (positions <= 599.5)).all(axis=0)
        assert is_interior.mean() > 0.5
        np.testing.assert_allclose(sample["image"][:, is_interior], positions[:, is_interior], rtol=0, atol=3e-4)


def test_scale_angle_and_flips_have_their_documented_distributions(tmp_path):
    config = write_coordinate_scene(tmp_path, (64, 64))
    augment = geoload.RandomAffine(scale=(0.5, 4), degrees=30, flips=True)
    batch = read_crops(config, 2000, augment, size=(4, 6))
    affines = [get_pixel_affine(transform) for transform in batch["transform"]]
    octaves = np.array([-math.log2(abs(affine.determinant)) / 2 for affine in affines])
    degrees = np.array([math.degrees(math.atan(affine.d / affine.a)) for affine in affines])
    for values, (low, high) in ((octaves, (-1, 2)), (degrees, (-30, 30))):
        quantiles = np.linspace(0, 1, 7)
        np.testing.assert_allclose((np.quantile(values, quantiles) - low) / (high - low), quantiles, atol=0.04)
    assert abs(np.corrcoef(octaves, degrees)[0, 1]) < 0.08
    flip_codes = [2 * (affine.a < 0) + (affine.e < 0) for affine in affines]
    np.testing.assert_allclose(np.bincount(flip_codes) / len(affines), 0.25, atol=0.04)
    centers = np.array([affine @ (3, 2) for affine in affines])
    np.testing.assert_allclose(centers[:, ::-1], batch["origin"].numpy() + np.array([2, 3]), atol=1e-4)


@pytest.mark.parametrize("scale", [0.125, 0.25, 0.5, 0.8, 2])
def test_zoom_equals_torchs_antialiased_resize(tmp_path, scale):
    pixels = create_noise((2, 320, 320))
    dataset = geoload.TileDataset(
        write_raster(tmp_path / "a.tif", pixels), normalize="raw", augment=geoload.RandomAffine(scale=(scale, scale))
    )
    side = round(320 * scale)
    image = torch.from_numpy(pixels.astype("float32"))[None]
    expected = interpolate(image, (side, side), mode="bilinear", antialias=True)[0]
    margin = (320 - side) // 2
    actual = dataset[0]["image"]
    if margin > 0:
        actual = actual[:, margin:-margin, margin:-margin]
    else:
        expected = expected[:, -margin:margin, -margin:margin]
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0.05)


def test_no_pixel_of_another_split_contributes(tmp_path):
    shape = (96, 128)
    config = write_coordinate_scene(tmp_path, shape, split={"train": 0.5, "val": 0.5, "block": 32})
    is_train = get_split_mask(geoload.open(config), "train", shape)
    write_raster(tmp_path / "a.tif", np.where(is_train, 1, 1e30).astype("float32")[None])
    batch = read_crops(config, 200, size=32, split="train")
    assert 0.2 < batch["valid"].float().mean() < 0.9
    torch.testing.assert_close(batch["image"][:, 0], batch["valid"].float())


def test_zooming_in_on_a_mostly_padded_window_still_shows_data(tmp_path):
    config = write_coordinate_scene(tmp_path, (66, 67))
    augment = geoload.RandomAffine(scale=(4, 8), degrees=180, flips=True)
    batch = read_crops(config, 4, augment, size=64, sampler=None)
    assert batch["valid"].flatten(1).any(dim=1).tolist() == [True] * 4


@pytest.mark.parametrize(("augment", "equivalent"), [({}, None), ({"flips": True}, "flips")])
def test_affine_without_zoom_or_rotation_copies_pixels(imagery_directory, augment, equivalent):
    actual = read_crops(imagery_directory, 8, geoload.RandomAffine(**augment), size=40)
    assert_same_bits(actual, read_crops(imagery_directory, 8, equivalent, size=40))


@pytest.mark.parametrize("augment", [None, "d4", ANY_ROTATION])
def test_views_share_a_window_and_are_augmented_separately(tmp_path, augment):
    source = write_random_source(tmp_path, np.random.default_rng(1), "int16", (60, 50), 2, date_count=2)
    single_views = read_crops(source.config, 6, augment, size=12)
    batch = read_crops(source.config, 6, augment, size=12, views=3)
    assert {key: tensor.shape for key, tensor in batch.items()} == {
        key: (6, 3, *tensor.shape[1:]) for key, tensor in single_views.items()
    }
    assert torch.equal(batch["origin"], single_views["origin"][:, None].expand(6, 3, 2))
    assert torch.equal(batch["transform"][:, 0], batch["transform"][:, 1]) == (augment is None)
    for view in iter_samples({key: tensor.flatten(0, 1) for key, tensor in batch.items()}):
        assert_matches_reference(view, source.layers, True)


def test_transform_runs_on_each_view_with_other_random_numbers(imagery_directory):
    def add_random_number(sample):
        return sample | {"number": torch.rand(()), "rank": sample["image"].ndim}

    batch = read_crops(imagery_directory, 3, None, size=8, views=2, transform=add_random_number)
    assert batch["number"].shape == (3, 2)
    assert len(batch["number"].unique()) == 6
    assert (batch["rank"] == 3).all()


@pytest.mark.parametrize("step", [BandGain(0.5), BandDropout(0.5)])
def test_band_transform_of_a_batch_draws_for_each_view(imagery_directory, step):
    batch = read_crops(imagery_directory, 40, None, size=4, views=2)
    first_views, second_views = step(batch)["image"].unbind(1)
    assert (first_views != second_views).flatten(1).any(dim=1).float().mean() > 0.4


def test_lambda_one_hot_and_trace_treat_each_view_as_a_sample(tmp_path):
    batch = read_crops(write_pattern_source(tmp_path), 3, "d4", size=4, views=2)
    batch["label"] = torch.arange(6).view(3, 2)
    merged_batch = {key: tensor.flatten(0, 1) for key, tensor in batch.items()}
    for step in (Lambda(lambda image: image - image.mean(0)), OneHot(9), OneHot(6, key="label")):
        assert_same_bits({key: tensor.flatten(0, 1) for key, tensor in step(batch).items()}, step(merged_batch))
    traced = trace([], {key: tensor[1] for key, tensor in batch.items()})
    assert torch.equal(traced["image"], batch["image"][1, 0])


def test_point_stays_on_its_pixel(tmp_path):
    longitudes, latitudes = transform_points(
        "EPSG:32633", "EPSG:4326", *([value] for value in TRANSFORM @ (40.5, 30.5))
    )
    (tmp_path / "points.csv").write_text(f"lon,lat\n{longitudes[0]},{latitudes[0]}\n")
    sampler = geoload.PointCrops(tmp_path / "points.csv")
    augment = geoload.RandomAffine(scale=(8, 8), degrees=180)
    batch = read_crops(write_coordinate_scene(tmp_path, (64, 64)), 1, augment, size=16, sampler=sampler)
    torch.testing.assert_close(batch["image"][0, :, 8, 8], torch.tensor([30.5, 40.5]), rtol=0, atol=1e-3)


def test_views_may_be_channels_last(imagery_directory):
    dataset = geoload.TileDataset(imagery_directory, size=8, sampler=geoload.RandomCrops(3), views=2)
    image = read_single_batch(dataset, channels_last=True)["image"]
    assert image.flatten(0, 1).is_contiguous(memory_format=torch.channels_last)


def test_samples_do_not_depend_on_the_loader_and_resume(tmp_path):
    options = {"size": 24, "split": "train", "augment": ANY_ROTATION, "views": 2, "sampler": geoload.RandomCrops(12)}
    dataset = geoload.TileDataset(write_pattern_source(tmp_path), **options)
    dataset.set_epoch(5)
    expected = read_single_batch(dataset, threads=1)
    assert_same_bits(next(iter(DataLoader(dataset, batch_size=12, num_workers=1))), expected)
    assert_same_bits(dataset[7], {key: tensor[7] for key, tensor in expected.items()})

    stream = geoload.TileStream(dataset, batch_size=5, threads=3)
    batches = iter(stream)
    next(batches)
    resumed_stream = geoload.TileStream(geoload.TileDataset(dataset.tileset, **options), batch_size=7)
    resumed_stream.load_state_dict(stream.state_dict())
    (remainder,) = resumed_stream
    assert_same_bits(remainder, {key: tensor[5:] for key, tensor in expected.items()})
    assert not torch.equal(read_single_batch(dataset)["transform"], expected["transform"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scale": (2, 0.5)}, r"scale=\(2, 0.5\)"),
        ({"scale": (0, 1)}, r"scale=\(0, 1\).*0.125 <= lowest"),
        ({"scale": (1, 17)}, "<= 16"),
        ({"scale": (1, math.nan)}, "nan"),
        ({"scale": 2}, r"scale=2\. Pass \(lowest, highest\)"),
        ({"scale": ("1", "2")}, "scale="),
        ({"degrees": -10}, "degrees=-10"),
        ({"degrees": 360}, "degrees=360.*0 to 180"),
        ({"degrees": (-10, 10)}, "one number"),
        ({"flips": 0.5}, "flips=0.5"),
    ],
)
def test_impossible_arguments_are_rejected_at_construction(arguments, message):
    with pytest.raises(geoload.ArgumentError, match=message):
        geoload.RandomAffine(**arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"views": 0}, "views is 0"),
        ({"augment": geoload.RandomAffine}, r"pass `geoload.RandomAffine\(...\)`"),
        ({"augment": torch.nn.Identity()}, "augment is a torch.nn.modules.linear.Identity"),
        ({"transform": [ANY_ROTATION]}, "Pass that as `augment`"),
        ({"size": 2048, "augment": geoload.RandomAffine(scale=(0.125, 1))}, "the limit is 16,384"),
    ],
)
@pytest.mark.filterwarnings("ignore::geoload.GeoloadWarning")
def test_impossible_dataset_is_rejected_at_construction(imagery_directory, options, message):
    with pytest.raises(geoload.ArgumentError, match=message):
        geoload.TileDataset(imagery_directory, **options)
