"""Job hashes. A job is the map of one scene, and its hash covers everything that determines that map.

Finished maps store their job hash, so changing what is hashed, or its order, makes all existing maps out of date.
"""

import torch

from geoload.batching.sample_reader import SampleReader
from geoload.formats.cog_writer import MapBands
from geoload.prediction.stitching import OverlapOptions
from geoload.utils.hashing import hash_json


def hash_settings(
    *,
    model_fingerprint: str,
    reader: SampleReader,
    overlap_options: OverlapOptions,
    map_bands: MapBands,
    threshold: float | None,
    flips: bool,
    dtype: torch.dtype,
) -> str:
    """Return a hash of the model and of the settings that all scenes share."""
    normalization = reader.normalization
    return hash_json(
        model_fingerprint,
        [normalization[key] for key in ("bands", "mean", "std", "units")],
        normalization.get("steps"),
        threshold,
        [overlap_options.size, overlap_options.overlap, overlap_options.blend, flips, str(dtype)],
        [map_bands.dtype, map_bands.band_names, map_bands.class_names],
    )


def compute_job_hashes(settings_hash: str, reader: SampleReader, scene_count: int) -> list[str]:
    """Return for each scene a hash of `settings_hash` and of the content, scale and offset of the model's input."""
    backends = [group.backend for group in reader.image_fields["image"].channel_groups]
    frame_tables = [
        (backend.layer, frame_table)
        for backend in backends
        for frame_table in (backend.get_frame_digests(), backend.layer.scale, backend.layer.offset)
    ]
    job_hashes = []
    for scene_index in range(scene_count):
        content = [
            frame_table[layer.get_frame_slice(scene_index)].tobytes().hex() for layer, frame_table in frame_tables
        ]
        job_hashes.append(hash_json(settings_hash, content))
    return job_hashes
