"""The files and variables that each page of the docs assumes. Each `set_up_` function runs in an empty directory."""

import json
from contextlib import closing
from pathlib import Path

import boto3
import numpy as np
import pyogrio.raw
import rasterio
import shapely
import torch

import geoload
from examples.cluster import run_local_cluster
from examples.synthetic import BANDS
from geoload.tileset.export.store_writer import write_store
from tests.support.cuda import use_device_assembly
from tests.support.imagery import TRANSFORM, create_noise, write_raster

SCENE_SIZE = 32
FOUR_BANDS = ["B02", "B03", "B04", "B08"]
CLEAR_SCL = np.full((1, SCENE_SIZE, SCENE_SIZE), 4, "uint8")  # This is vegetation in Sentinel-2's SCL.
TWO_CLASS_MASK = (np.indices((1, SCENE_SIZE, SCENE_SIZE))[2] >= SCENE_SIZE // 2).astype("uint8")
FLOODS_CONFIG = "layers:\n  image: {files: 'data/images/{scene}.tif'}\n  mask: {files: 'data/labels/{scene}.tif'}\n"


def write_scene(path, pixels=None, band_names=None, scene_index=0):
    """Write a raster that overlaps only those of the same `scene_index`. The default pixels are noise."""
    if pixels is None:
        band_count = len(band_names) if band_names else 1
        pixels = create_noise((band_count, SCENE_SIZE, SCENE_SIZE), seed=scene_index)
    transform = TRANSFORM @ TRANSFORM.translation(100 * scene_index, 0)
    return write_raster(Path(path), pixels, descriptions=band_names, transform=transform)


def write_polygon(path, width):
    """Write a square of the crop "wheat" at the top left corner of the first scene."""
    box = shapely.box(*TRANSFORM @ (-1, width), *TRANSFORM @ (width, -1))
    crops = [np.array(["wheat"], object)]
    pyogrio.raw.write(path, np.array([box.wkb], object), crops, ["crop"], geometry_type="Polygon", crs="EPSG:32633")


def write_safe_product():
    directory = Path("S2A_MSIL2A_20230101T000000_N0500_R022.SAFE/GRANULE/L2A/IMG_DATA/R10m")
    directory.mkdir(parents=True)
    profile = {"dtype": "uint16", "crs": "EPSG:32633", "transform": TRANSFORM}
    for band_name in [*BANDS, "SCL"]:
        path = directory / f"T33_{band_name}_10m.jp2"
        with rasterio.open(path, "w", "JP2OpenJPEG", SCENE_SIZE, SCENE_SIZE, 1, **profile) as raster:
            raster.write(CLEAR_SCL if band_name == "SCL" else create_noise(CLEAR_SCL.shape))


def create_stac_item(day):
    """Write the assets of one day of January, and return their item."""
    assets = {key: {"href": str(write_scene(f"stac/{day}{key}.tif"))} for key in ("red", "green", "blue", "nir08")}
    assets["scl"] = {"href": str(write_scene(f"stac/{day}scl.tif", CLEAR_SCL))}
    properties = {"datetime": f"2023-01-0{day}T00:00:00Z", "grid:code": "T33", "s2:processing_baseline": "05.00"}
    feature = {"type": "Feature", "stac_version": "1.0.0", "geometry": None, "links": []}
    return feature | {"id": f"day{day}", "properties": properties, "assets": assets}


def create_bucket(runner, name, paths=()):
    runner.monkeypatch.setenv("AWS_ENDPOINT_URL", runner.request.getfixturevalue("s3_server"))
    with closing(boto3.Session().client("s3", region_name="us-east-1")) as client:
        client.create_bucket(Bucket=name)
        for path in paths:
            client.put_object(Bucket=name, Key=str(path), Body=path.read_bytes())


def set_up_floods(runner, band_names=FOUR_BANDS):
    for index in range(10):
        write_scene(f"data/images/s{index}.tif", band_names=band_names, scene_index=index)
        write_scene(f"data/labels/s{index}.tif", TWO_CLASS_MASK, scene_index=index)
    Path("floods.yaml").write_text(FLOODS_CONFIG)
    for directory in ("imagery", "new", "new-scenes", "val"):
        write_scene(f"{directory}/a.tif", band_names=band_names)
    runner.namespace |= {"geoload": geoload, "torch": torch, "json": json, "Path": Path}


def set_up_model(runner, band_names=FOUR_BANDS):
    set_up_floods(runner, band_names)
    runner.namespace |= {"train": geoload.TileDataset("floods.yaml"), "model": torch.nn.Conv2d(len(band_names), 2, 1)}


def set_up_readme(runner):
    set_up_floods(runner)
    runner.decisions["scale"] = 1
    Path("normalization.json").write_text(json.dumps(geoload.TileDataset("imagery").normalization))
    torch.export.save(torch.export.export(torch.nn.Conv2d(4, 2, 1), (torch.zeros(1, 4, 256, 256),)), "model.pt2")


def set_up_config(runner):
    for band_name in FOUR_BANDS:
        write_scene(f"S2/a/{band_name}.tif")
    write_scene("S2/a/SCL.tif", CLEAR_SCL)
    write_scene("S1/a_S1.tif", band_names=["VV", "VH"])
    write_scene("labels/a.tif", TWO_CLASS_MASK)


def set_up_splits(runner):
    set_up_floods(runner)
    Path("test_chips.csv").write_text("s9\n")
    write_polygon("coast.gpkg", SCENE_SIZE + 1)


def set_up_normalization(runner):
    set_up_model(runner)
    Path("reflectance.yaml").write_text("layers: {image: {files: imagery, scale: 0.0001}}")


def set_up_augmentation(runner):
    set_up_floods(runner)
    runner.replacements |= {"10_000": "8", "size=256": f"size={SCENE_SIZE}"}


def set_up_gpu(runner):
    set_up_floods(runner)
    device = use_device_assembly(runner.monkeypatch)
    runner.replacements |= {"10_000": "2", "size=256": "size=16", '"cuda"': repr(device), "20GB": "20MB"}


def set_up_training(runner):
    import lightning

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.convolution = torch.nn.Conv2d(4, 2, 1)

        def forward(self, image):
            return self.convolution(image)

        def training_step(self, batch, index):
            return torch.nn.functional.cross_entropy(self(batch["image"]), batch["mask"])

        validation_step = training_step

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    set_up_floods(runner)
    runner.monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    runner.exit_stack.callback(torch.distributed.destroy_process_group)
    runner.replacements |= {"10_000": "8", "size=256": f"size={SCENE_SIZE}", 'device="cuda"': 'device="cpu"'}
    runner.namespace |= {
        "model": Model(),
        "criterion": torch.nn.CrossEntropyLoss(),
        "stream": geoload.TileStream(geoload.TileDataset("floods.yaml"), batch_size=2),
        "trainer": lightning.Trainer(accelerator="cpu", fast_dev_run=True, enable_progress_bar=False),
    }


def set_up_predicting(runner):
    set_up_model(runner, BANDS)
    Path("new-scenes.yaml").write_text("layers: {image: {files: new-scenes}}")


def set_up_recipes(runner):
    set_up_floods(runner)
    runner.decisions["scale"] = 1
    write_safe_product()
    for path in ("S2/a.tif", "site/pre.tif", "site/post.tif", "images/a.tif"):
        write_scene(path, band_names=FOUR_BANDS)
    for path in ("S1/a_VV.tif", "S1/a_VH.tif", "lidar/a.tif", "2024/a/B02.tif", "2024/a/B03.tif", "2024/a/B04.tif"):
        write_scene(path)
    write_scene("site/change.tif", TWO_CLASS_MASK * 255)
    for index in range(2):
        transform = TRANSFORM @ TRANSFORM.scale(0.003) @ TRANSFORM.translation(20 * index, 0)
        write_raster(Path(f"flights/{index}.tif"), create_noise((3, SCENE_SIZE, SCENE_SIZE)), transform=transform)
    write_polygon("fields.gpkg", 0.05)
    create_bucket(runner, "my-bucket", Path("2024").rglob("*.tif"))
    search_result = {"type": "FeatureCollection", "features": [create_stac_item(1), create_stac_item(2)]}
    Path("search.json").write_text(json.dumps(search_result))


def set_up_scaling(runner):
    set_up_floods(runner)
    create_bucket(runner, "bucket")
    scheduler_address, *_ = runner.exit_stack.enter_context(run_local_cluster(1))
    runner.replacements |= {"/shared/imagery": "new", "tcp://head:8786": scheduler_address}


def set_up_store(runner):
    import xarray

    set_up_floods(runner)
    write_store(geoload.open("imagery"), Path("tiles.zarr"))
    runner.namespace["xarray"] = xarray


def set_up_operating(runner):
    set_up_store(runner)
    runner.replacements |= {"/data/archive.zarr": "tiles.zarr", "$(openssl rand -hex 24)": "a-secret"}


SETUP_BY_PAGE_NAME = {
    "README.md": set_up_readme,
    "docs/guide/normalization.md": set_up_normalization,
    "docs/guide/operating.md": set_up_operating,
    "docs/guide/predicting.md": set_up_predicting,
    "docs/guide/recipes.md": set_up_recipes,
    "docs/guide/scaling.md": set_up_scaling,
    "docs/guide/splits.md": set_up_splits,
    "docs/guide/augmentation.md": set_up_augmentation,
    "docs/guide/gpu.md": set_up_gpu,
    "docs/guide/training.md": set_up_training,
    "docs/reference/config.md": set_up_config,
    "docs/reference/service.md": set_up_store,
    "docs/reference/store-format.md": set_up_store,
}
