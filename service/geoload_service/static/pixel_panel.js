// The selected pixel: its marker on the map, its location, its values and its spectrum.

import { abortRequest, fetchLatest } from "./api.js";
import { createElement, getElement } from "./dom.js";
import { map } from "./map.js";

// The size of the plot area within the `viewBox` of the spectrum.
const SPECTRUM_WIDTH = 300;
const SPECTRUM_HEIGHT = 100;
const COORDINATE_DIGIT_COUNT = 10;
const VALUE_DIGIT_COUNT = 6;

const marker = L.rectangle([[0, 0], [1, 1]], { color: "#ff0", fill: false, interactive: false });
let selectedPixel = null;

export function selectPixel(row, column) {
  selectedPixel = { row, column };
}

export function clearPixelPanel() {
  selectedPixel = null;
  abortRequest("pixel");
  marker.remove();
  getElement("pixel-values").replaceChildren();
  getElement("spectrum").firstChild.setAttribute("d", "");
  getElement("pixel-location").textContent = "Click the map to read a pixel.";
}

/** Read and display the selected pixel, if there is one. `frameQuery` has the displayed `layer` and `date`. */
export async function updatePixelPanel(scenePath, scene, frameQuery) {
  if (!selectedPixel) return;
  const { row, column } = selectedPixel;
  marker.setBounds([[row, column], [row + 1, column + 1]]).addTo(map);
  const pixel = await fetchLatest("pixel", `${scenePath}/pixel`, { ...frameQuery, row, column });
  const parts = [`Row ${row}, column ${column}`];
  if (scene.crs) parts.push(`x ${formatCoordinate(pixel.x)}, y ${formatCoordinate(pixel.y)}`);
  parts.push(`split: ${pixel.split ?? "none"}`);
  getElement("pixel-location").textContent = parts.join("; ");
  fillValueTable(pixel.layers);
  getElement("spectrum").firstChild.setAttribute("d", formatSpectrumPath(pixel.layers[frameQuery.layer].values));
}

function fillValueTable(layers) {
  const table = getElement("pixel-values");
  table.replaceChildren();
  for (const [layerName, layer] of Object.entries(layers)) {
    table.insertRow().append(createElement("th", layerName, { colSpan: 2 }));
    for (const [bandIndex, bandName] of layer.bands.entries()) {
      const nameCell = createElement("td", layer.class_name ?? bandName);
      const valueCell = createElement("td", formatValue(layer.values[bandIndex]));
      table.insertRow().append(nameCell, valueCell);
    }
  }
}

/** Return SVG path data for a line through `values`, with a gap at each null. Fewer than two values give no path. */
function formatSpectrumPath(values) {
  const validValues = values.filter((value) => value !== null);
  if (validValues.length < 2) return "";
  const minValue = Math.min(0, ...validValues);
  const valueRange = Math.max(0, ...validValues) - minValue || 1;
  let path = "";
  for (const [bandIndex, value] of values.entries()) {
    if (value === null) continue;
    const x = (SPECTRUM_WIDTH * bandIndex) / (values.length - 1);
    const y = SPECTRUM_HEIGHT - (SPECTRUM_HEIGHT * (value - minValue)) / valueRange;
    const startsSegment = bandIndex === 0 || values[bandIndex - 1] === null;
    const command = startsSegment ? "M" : "L";
    path += `${command}${x} ${y}h0`; // The zero-length line draws an isolated value as a dot.
  }
  return path;
}

function formatCoordinate(coordinate) {
  return String(Number(coordinate.toPrecision(COORDINATE_DIGIT_COUNT)));
}

function formatValue(value) {
  if (value === null) return "no data";
  if (Number.isInteger(value)) return String(value);
  return String(Number(value.toPrecision(VALUE_DIGIT_COUNT)));
}
