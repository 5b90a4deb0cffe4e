"""A `scenes` table gives the same result in every CSV dialect, and an invalid table is rejected."""

import unicodedata

import pytest

import geoload
from tests.support.catalogs import (
    get_first_pixel,
    get_scene_ids,
    open_layers,
    read_physical_image,
    write_constant_rasters,
)
from tests.support.imagery import write_layers_config
from tests.support.tables import write_table_scenes

VALID_TABLE = "scene,label,radar name\n007,wet é,r_1\nété 2,dry,r_2\n"
CONTENT_BY_DIALECT = {
    "plain": VALID_TABLE.encode(),
    "Excel": VALID_TABLE.replace("\n", "\r\n").replace(",", ";").encode("utf-8-sig"),
    "tabs": VALID_TABLE.replace(",", "\t").encode(),
    "titled": ("sep=,\nMy scenes, 2024\n\n" + VALID_TABLE.replace("\n", ",,\n,,,,\n")).encode(),
    "typed": b'Scene, LABEL ,Radar Name\n007.tif , "wet \xc3\xa9", r_1\n' + "été 2,dry,r_2".encode(),
    "macOS": unicodedata.normalize("NFD", VALID_TABLE).encode(),
}


@pytest.fixture
def config_path(tmp_path):
    """Return a config of the files that `VALID_TABLE` lists. The test writes its table, `t.csv`."""
    decomposed_name = unicodedata.normalize("NFD", "été 2.tif")
    value_by_name = {"007.tif": 1, decomposed_name: 2, "s1/r_1_x_VV.tif": 10, "s1/r_2_x_VV.tif": 20}
    write_constant_rasters(tmp_path / "my data", value_by_name)
    radar = {"files": "s1/{radar name}_x_{band}.tif"}
    return write_layers_config(tmp_path, image={"files": "{scene}.tif"}, radar=radar, scenes="t.csv", root="my data")


@pytest.mark.parametrize("dialect", CONTENT_BY_DIALECT)
def test_every_dialect_gives_the_same_samples(tmp_path, config_path, dialect):
    (tmp_path / "t.csv").write_bytes(CONTENT_BY_DIALECT[dialect])
    dataset = geoload.TileDataset(config_path, normalize="raw")
    assert get_scene_ids(dataset.tileset) == ["007", "été 2"]
    assert dataset.tileset.classes == ["dry", "wet é"]
    samples = list(dataset)
    assert [get_first_pixel(sample) for sample in samples] == [[1], [2]]
    assert [get_first_pixel(sample, "radar") for sample in samples] == [[10], [20]]
    assert [sample["label"].item() for sample in samples] == [1, 0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (VALID_TABLE.replace("007", "7"), r"7\.tif: scene '7' has no file.*t\.csv, line 2.*leading zeros"),
        (VALID_TABLE.replace("scene", "id"), "no column called `scene`"),
        (VALID_TABLE + "007,dry,r_1", "line 4: scene '007' is also on line 2"),
        (VALID_TABLE.replace("dry", "dry,sandy"), "line 3: has more cells"),
        (VALID_TABLE.replace("dry", '"dry'), "cannot be read as CSV"),
        (VALID_TABLE.replace("r_2", "r_3"), r"s1/r_3_x_{band}\.tif: scene 'été 2' has no file"),
        (VALID_TABLE.replace("dry", "Wet é"), "has the classes 'Wet é' and 'wet é'"),
        (
            VALID_TABLE.replace("wet é", "0.5").replace("dry", "NA"),
            "line 3: label is 'NA', among what look like numbers",
        ),
        (VALID_TABLE.replace(",", ";").replace("wet é", "1,234").replace("dry", "2,345"), "line 2: label is '1,234'"),
        (VALID_TABLE.encode("cp1252"), "Save it as 'CSV UTF-8'"),
    ],
)
@pytest.mark.filterwarnings("ignore:Skipped")
def test_invalid_table_is_rejected(tmp_path, config_path, content, message):
    (tmp_path / "t.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(geoload.GeoloadError, match=message):
        geoload.open(config_path)


def test_table_may_have_an_index_column_backslashes_and_decimal_commas(tmp_path):
    write_table_scenes(tmp_path)
    rows = ["sep=;", ";scene;path;gain", r"0;a;images\tile_a.tif;0,25", r"1;b;.\images\tile_b.tif;1,125"]
    (tmp_path / "scenes.csv").write_text("\r\n".join(rows))
    tileset = open_layers(tmp_path, image={"files": "{path}", "scale": "{gain}"}, scenes="scenes.csv")
    assert [read_physical_image(tileset, index).max() for index in range(2)] == [1, 4.5]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"PK\x03\x04\x14\0\0\0", r"is an \.xlsx or \.ods workbook"),
        (b"PAR1\x15\x04\0", "is a Parquet file"),
        ("scene,label\ntile_a,forêt\n".encode("cp1252"), "line 2: the encoding is not UTF-8"),
        ("scene\ntile_a\n".encode("utf-16-le"), "line 1: has a NUL byte, as UTF-16"),
    ],
)
def test_error_names_the_unsupported_format_or_encoding(tmp_path, content, message):
    write_table_scenes(tmp_path)
    (tmp_path / "saved").write_bytes(content)
    for keys in ({"scenes": "saved"}, {"split": {"test": "saved"}}):
        config_path = write_layers_config(tmp_path, image={"files": "images/{scene}.tif"}, **keys)
        with pytest.raises(geoload.SourceError, match=message):
            geoload.TileDataset(config_path, split="test", size=8)
