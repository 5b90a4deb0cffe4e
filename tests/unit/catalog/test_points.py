"""A points file gives the same points in every CSV dialect, and an invalid row is rejected."""

import pytest
from affine import Affine

import geoload
from tests.support.imagery import create_noise, write_raster


def read_point_origins(directory, content):
    """Return the (row, column) of each point of the CSV text `content`, in a scene with pixels of one degree."""
    write_raster(directory / "a.tif", create_noise((1, 8, 8)), crs=4326, transform=Affine(1, 0, 10, 0, -1, 50))
    (directory / "points.csv").write_text(content)
    sampler = geoload.PointCrops(directory / "points.csv")
    dataset = geoload.TileDataset(directory / "a.tif", sampler=sampler, size=1, normalize="raw")
    return [dataset[index]["origin"].tolist() for index in range(len(dataset))]


@pytest.mark.parametrize(
    "content",
    [
        "Field plots, 2024\n\nlon,lat\n11.5,47.5\n14.25,44.125\n",
        "sep=;\nLongitude;Latitude\n11,500;47,500\n;\n14,250;44,125\n;\n",
        ",lat,lon\n0,47.5,11.5\n,,\n1,44.125,14.25\n",
    ],
)
def test_every_dialect_gives_the_same_points(tmp_path, content):
    assert read_point_origins(tmp_path, content) == [[2, 1], [5, 4]]


@pytest.mark.parametrize(
    ("row", "message"),
    [("11.5,", "lat is ''"), ("11.5 W,47.5", "lon is '11.5 W'"), ("47,115", "lat is '115'"), ("11,5,47,5", "has more")],
)
def test_error_for_an_invalid_point_names_its_line(tmp_path, row, message):
    with pytest.raises(geoload.SourceError, match=f"line 3: {message}"):
        read_point_origins(tmp_path, f"lon,lat\n11.5,47.5\n{row}\n")


def test_row_of_totals_is_rejected(tmp_path):
    with pytest.raises(geoload.SourceError, match="line 4: the last row is a total"):
        read_point_origins(tmp_path, "plot,lon,lat\na,11.5,44.5\nb,12.5,44.5\nTotal,24,89\n")
