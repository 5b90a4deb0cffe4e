"""Checkpoints of commit 95555f8 over a layer with longitudes from 0 to 360."""

from affine import Affine

import geoload
from tests.compatibility.test_checkpoint_migration import PRINT_VERSIONS, released_directory, run_released  # noqa: F401
from tests.support.imagery import create_noise, write_layers_config, write_raster


def test_released_version_is_recognized(released_directory, tmp_path):  # noqa: F811
    pixels = create_noise((1, 8, 8))
    for left in (-94, -4, 20):
        write_raster(tmp_path / f"in/{left}.tif", pixels, crs="EPSG:4326", transform=Affine(1, 0, left, 0, -1, 50))
    for zone, left in ((16, 300_000), (30, 690_000), (33, 300_000)):
        grid = {"crs": f"EPSG:326{zone}", "transform": Affine(5000, 0, left, 0, -5000, 5_700_000)}
        write_raster(tmp_path / f"in/zone{zone}.tif", pixels, **grid)
    write_raster(
        tmp_path / "era.tif", create_noise((1, 181, 360)), crs="EPSG:4326", transform=Affine(1, 0, -0.5, 0, -1, 90.5)
    )
    path = write_layers_config(tmp_path, image={"files": "in"}, era={"files": "era.tif"})
    released_version, _ = run_released(released_directory, PRINT_VERSIONS, path)[str(path)]
    assert released_version in geoload.open(path).versions.get_format_1_versions()
