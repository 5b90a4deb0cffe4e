"""The commands and the client work without the libraries that they do not need."""

import re

import geoload
from examples.serving import run_service
from tests.support.processes import run_python


def test_serve_binds_to_loopback_and_its_client_does_not_import_rasterio(imagery_directory):
    code = """
import sys, geoload
print(geoload.TileDataset(sys.argv[1])[3]["image"].sum().item(), "rasterio" in sys.modules)
"""
    with run_service(f"fields={imagery_directory}") as dataset_url:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/datasets/fields", dataset_url)
        expected_sum = geoload.TileDataset(imagery_directory)[3]["image"].sum().item()
        assert run_python(code, dataset_url) == f"{expected_sum} False"


def test_tile_and_serve_do_not_require_torch(imagery_directory, tmp_path):
    code = """
import sys
sys.modules["torch"] = None
import geoload, geoload.cli.serve, geoload.cli.tile
_, source, store_path = sys.argv
geoload.cli.tile.run_tile(
    [source], store_path, workers=None, values="packed", compression="none", normalize=None, as_json=True
)
print(geoload.open(store_path).read("a", 0, 0, 4, 5)["image"].shape)
"""
    assert run_python(code, imagery_directory, tmp_path / "store").endswith("(3, 4, 5)")


def test_every_entry_point_that_requires_torch_names_its_extra():
    code = """
import importlib, pydoc, sys
sys.modules["torch"] = None
import geoload
assert "TileSet" in pydoc.render_doc(geoload)
for name in ("TileDataset", "to_tensor", "predict", "transforms", "lightning", "cli.predict"):
    try:
        if "." in name:
            importlib.import_module(f"geoload.{name}")
        else:
            getattr(geoload, name)
    except geoload.GeoloadError as error:
        print(str(error).split("`")[1])
"""
    assert run_python(code).split() == ["torch"] * 4 + ["lightning", "torch"]
