// The Leaflet map, and its layers of tiles that the server renders.

import { fetchResource } from "./api.js";
import { createElement, showError } from "./dom.js";

// These two values match those of routes/viewer.py.
const TILE_SIDE = 256;
const MAX_LEVEL = 4;

// At zoom 0 a screen pixel is a scene pixel, and [row, column] is Leaflet's [latitude, longitude].
const crs = L.extend({}, L.CRS.Simple, { transformation: new L.Transformation(1, 0, 1, 0) });
export const map = L.map("map", { crs, minZoom: -MAX_LEVEL, maxZoom: 6, zoomSnap: 0.25, fadeAnimation: false });
map.setView([0, 0], 0);

let tileLayerByKey = new Map();

const ServerTileLayer = L.GridLayer.extend({
  createTile({ x, y, z }, done) {
    const controller = new AbortController();
    const tile = createElement("canvas", "", { width: TILE_SIDE, height: TILE_SIDE, controller });
    fetchResource(`${this.options.scenePath}/map/${-z}/${y}/${x}.png`, this.options.query, controller.signal)
      .then((blob) => createImageBitmap(blob))
      .then((image) => tile.getContext("2d").drawImage(image, 0, 0))
      .catch(showError)
      .finally(() => done(null, tile));
    return tile;
  },
});

/** Display one tile layer for each query: the image, and then its overlays. An unchanged layer keeps its tiles. */
export function setTileLayers(scenePath, scene, queries, overlayOpacity) {
  const unusedLayerByKey = tileLayerByKey;
  tileLayerByKey = new Map();
  for (const [zIndex, query] of queries.entries()) {
    const key = JSON.stringify([scenePath, query]);
    const tileLayer = unusedLayerByKey.get(key) ?? createTileLayer(scenePath, scene, query);
    unusedLayerByKey.delete(key);
    const opacity = zIndex === 0 ? 1 : overlayOpacity;
    tileLayer.setZIndex(zIndex).setOpacity(opacity).addTo(map);
    tileLayerByKey.set(key, tileLayer);
  }
  for (const tileLayer of unusedLayerByKey.values()) tileLayer.remove();
}

export function removeTileLayers() {
  for (const tileLayer of tileLayerByKey.values()) tileLayer.remove();
  tileLayerByKey.clear();
}

/** Return the smallest window of whole scene pixels that covers the map's viewport. */
export function getVisibleWindow() {
  const bounds = map.getBounds();
  const row = Math.floor(bounds.getSouth());
  const column = Math.floor(bounds.getWest());
  const height = Math.max(Math.ceil(bounds.getNorth()) - row, 1);
  const width = Math.max(Math.ceil(bounds.getEast()) - column, 1);
  return { row, column, height, width };
}

/** Pan and zoom to a box of scene pixels. */
export function zoomToBox([top, left, bottom, right]) {
  map.fitBounds([[top, left], [bottom, right]], { animate: false });
}

function createTileLayer(scenePath, scene, query) {
  const tileLayer = new ServerTileLayer({
    scenePath,
    query,
    bounds: [[0, 0], [scene.height, scene.width]],
    minZoom: -MAX_LEVEL,
    minNativeZoom: -MAX_LEVEL,
    maxNativeZoom: 0,
  });
  return tileLayer.on("tileunload tileabort", ({ tile }) => tile.controller.abort());
}
