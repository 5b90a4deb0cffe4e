"""The imagery of a trial, with its pixels as rasterio reads them."""

import numpy as np
import rasterio

import geoload
from examples.synthetic import write_scenes


class ReferenceImagery:
    """The scenes of `source`, or three generated ones. `pixels` holds a masked (band, y, x) array for each."""

    def __init__(self, source, work_directory, scene_size):
        self.source = source or str(write_scenes(work_directory / "imagery", scene_count=3, size=scene_size))
        self.paths = []
        self.pixels = []
        tileset = geoload.open(self.source, cache=work_directory / "headers-only")
        for frame in tileset.get_backend().files.layer_frames.frames:
            (asset,) = frame.products[0].assets
            with rasterio.open(asset.file.path) as file:
                self.pixels.append(file.read(asset.band_numbers, masked=True))
            self.paths.append(asset.file.path)

    def sample_location(self, generator, size):
        """Return the scene index, row and column of a random window of `size` x `size` pixels."""
        scene_index = int(generator.integers(len(self.pixels)))
        scene_shape = np.array(self.pixels[scene_index].shape[1:])
        row, column = generator.integers(scene_shape - size + 1).tolist()
        return scene_index, row, column

    def check_window(self, tileset, location, size):
        """Exit with an error unless `tileset` has the reference pixels in the square window at `location`."""
        scene_index, _, _ = location
        self._check_pixels(tileset, tileset.scenes.ids[scene_index], location, size, size)

    def check_scene(self, tileset, scene_id, scene_index):
        """Exit with an error unless the scene `scene_id` of `tileset` equals reference scene `scene_index`."""
        _, height, width = self.pixels[scene_index].shape
        self._check_pixels(tileset, scene_id, (scene_index, 0, 0), height, width)

    def check_all_scenes(self, tileset):
        """Exit with an error unless every pixel of `tileset` equals the reference."""
        for scene_index in range(len(self.pixels)):
            self.check_scene(tileset, tileset.scenes.ids[scene_index], scene_index)

    def _check_pixels(self, tileset, scene_id, location, height, width):
        scene_index, row, column = location
        actual = tileset.read(scene_id, row, column, height, width, "raw")["image"]
        expected = self.pixels[scene_index][:, row : row + height, column : column + width]
        if not np.array_equal(actual, expected.filled(0)):
            raise SystemExit(f"Wrong pixels in scene {scene_index} at row {row}, column {column}.")
