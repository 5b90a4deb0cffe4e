"""The redaction of directories from messages."""

import pytest
from geoload_service.error_responses import redact_directories


@pytest.mark.parametrize(
    ("text", "path", "expected"),
    [
        (
            "/a b/c/x.tif: GDAL cannot read it (/a b/c/x.tif, band 1). Fetch.",
            "/a b/c/x.tif",
            "x.tif: GDAL cannot read it (x.tif, band 1). Fetch.",
        ),
        ("s3://bucket/key/x.tif: is gone.", "s3://bucket/key/x.tif", "x.tif: is gone."),
        ("Cannot open /a/x.tif in 1/2 s.", "/a/x.tif", "Cannot open x.tif in 1/2 s."),
        ("Skipped: /a/b c/x.tif, /a/d/y.tif.", None, "Skipped: y.tif."),
        ("Layer 'image' has no band 'a/b/c'.", None, "Layer 'image' has no band 'a/b/c'."),
    ],
)
def test_redaction_keeps_the_file_name(text, path, expected):
    assert redact_directories(text, path) == expected
