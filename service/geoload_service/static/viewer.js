// The viewer's controls. The server renders every image and legend, and these modules only display them.

import {
  DATASETS_PATH,
  abortAllRequests,
  fetchLatest,
  fetchResource,
  getToken,
  setDatasetVersion,
  setToken,
} from "./api.js";
import { createElement, createHandler, getElement, setOptions, showError } from "./dom.js";
import { getVisibleWindow, map, removeTileLayers, setTileLayers, zoomToBox } from "./map.js";
import { clearPixelPanel, selectPixel, updatePixelPanel } from "./pixel_panel.js";

const CHANNEL_IDS = ["red", "green", "blue"];
const SCENES_PER_PAGE = 200;
const STRETCH_DIGIT_COUNT = 3;

let datasetByName = {};
let pageScenes = [];
let pageStartIndex = 0;
let currentScene = null; // It is null while a scene is loading.

function getDataset() {
  return datasetByName[getElement("dataset").value];
}

function getDatasetPath() {
  return `${DATASETS_PATH}/${encodeURIComponent(getElement("dataset").value)}`;
}

function getScenePath(scene = currentScene) {
  return `${getDatasetPath()}/scenes/${scene.index}`;
}

function getSelectedBands() {
  return CHANNEL_IDS.map((id) => getElement(id).value);
}

function getFrameQuery() {
  return { layer: getElement("layer").value, date: getElement("date").value };
}

function getImageQuery() {
  return {
    ...getFrameQuery(),
    bands: getSelectedBands(),
    normalize: getElement("stretch").value,
    low: getElement("low").value,
    high: getElement("high").value,
  };
}

/** Display the image and the checked overlays, and show the legends of those overlays. */
function updateMap() {
  if (!currentScene) return;
  const queries = [getImageQuery()];
  for (const checkbox of getElement("overlays").querySelectorAll("input")) {
    const legend = checkbox.parentNode.nextSibling;
    legend.hidden = !checkbox.checked;
    if (checkbox.checked) queries.push({ ...getFrameQuery(), ...checkbox.getQuery() });
  }
  setTileLayers(getScenePath(), currentScene, queries, getElement("opacity").value);
}

/** Display the Python snippet, the date and the stretch limits for the visible window. */
async function updateCaptions() {
  if (!currentScene) return;
  const view = await fetchLatest("view", `${getScenePath()}/view`, { ...getImageQuery(), ...getVisibleWindow() });
  const urlLiteral = JSON.stringify(new URL(getDatasetPath(), location).href);
  const tokenHint = getToken() ? "# Set GEOLOAD_TOKEN first.\n" : "";
  getElement("python-snippet").textContent = `import geoload\n\n${tokenHint}url = ${urlLiteral}\n${view.python}\n`;
  getElement("date-text").value = view.dates[getElement("date").value] ?? "";
  getElement("low").placeholder = formatStretchLimits(view.stretch.map(([low]) => low));
  getElement("high").placeholder = formatStretchLimits(view.stretch.map(([, high]) => high));
}

function formatStretchLimits(limits) {
  return limits.map((limit) => Number(limit.toPrecision(STRETCH_DIGIT_COUNT))).join(", ");
}

async function refreshView() {
  if (!currentScene) return;
  updateMap();
  await Promise.all([updateCaptions(), updatePixelPanel(getScenePath(), currentScene, getFrameQuery())]);
}

/** Create a checkbox and a legend for each overlay of `view`. An overlay that was checked remains checked. */
function createOverlayControls(view) {
  const container = getElement("overlays");
  const checkedNames = Array.from(container.querySelectorAll(":checked"), (checkbox) => checkbox.name);
  container.replaceChildren();
  for (const { name, legendEntries, getQuery } of listOverlays(view)) {
    const checked = checkedNames.includes(name);
    const label = createElement("label", ` ${name}`);
    label.prepend(createElement("input", "", { type: "checkbox", name, getQuery, checked }));
    const legend = createElement("div", "", { className: "legend" });
    for (const [color, text] of legendEntries) {
      const entry = createElement("span", text);
      entry.style.borderColor = color;
      legend.append(entry);
    }
    container.append(label, legend);
  }
}

function listOverlays(view) {
  const labelOverlays = Object.entries(view.legends).map(([layerName, legendEntries]) => ({
    name: `Labels: ${layerName}`,
    legendEntries,
    getQuery: () => ({ labels: layerName }),
  }));
  const missingDataOverlay = {
    name: "Missing data",
    legendEntries: [["#ff00ff", "nodata or masked"]],
    getQuery: () => ({ show: "missing", bands: getSelectedBands() }),
  };
  const splitOverlay = {
    name: getDataset().declares_splits ? "Splits" : "Splits (default fractions)",
    legendEntries: view.splits,
    getQuery: () => ({ show: "splits" }),
  };
  return [...labelOverlays, missingDataOverlay, splitOverlay];
}

function formatSceneSummary(scene, label) {
  const crsName = scene.crs?.split('"')[1] ?? scene.crs ?? "no CRS"; // The first quoted string of WKT is its name.
  return [scene.id, `${scene.height} × ${scene.width} px`, crsName, label].filter(Boolean).join(" · ");
}

/** Display the selected scene. With `preserveViewport`, the map and the selected pixel do not move. */
async function openScene({ preserveViewport = false } = {}) {
  const scene = pageScenes[getElement("scene").selectedIndex] ?? currentScene;
  currentScene = null;
  const view = await fetchLatest("scene", `${getScenePath(scene)}/view`, { layer: getElement("layer").value });
  for (const [channelIndex, id] of CHANNEL_IDS.entries()) {
    getElement(id).value ||= view.bands[channelIndex % view.bands.length];
  }
  getElement("date").max = Math.max(view.dates.length - 1, 0);
  getElement("date-control").hidden = view.dates.length === 0;
  getElement("scene-summary").textContent = formatSceneSummary(scene, view.label);
  createOverlayControls(view);
  if (!preserveViewport) {
    clearPixelPanel();
    zoomToBox(view.start);
  }
  currentScene = scene;
  await refreshView();
}

/** List a page of the scenes that match the filter, and display its first scene. */
async function openScenePage(startIndex) {
  const query = { start: startIndex, limit: SCENES_PER_PAGE, find: getElement("scene-filter").value };
  const page = await fetchLatest("scenes", `${getDatasetPath()}/scenes`, query);
  pageScenes = page.scenes;
  pageStartIndex = startIndex;
  setOptions("scene", pageScenes.map((scene) => scene.id));
  const rangeText = `${startIndex + 1} to ${startIndex + pageScenes.length} of ${page.total}`;
  getElement("page-range").textContent = page.total > 0 ? rangeText : "No scene matches.";
  getElement("previous-page").disabled = startIndex === 0;
  getElement("next-page").disabled = page.next === null;
  getElement("scene").selectedIndex = 0;
  if (pageScenes.length > 0) await openScene();
}

/** List the bands of the selected layer, and leave the choice of bands and of stretch limits to the server. */
function resetBandControls() {
  const { bands } = getDataset().layers[getElement("layer").value];
  for (const id of CHANNEL_IDS) {
    setOptions(id, bands);
    getElement(id).selectedIndex = -1;
  }
  getElement("low").value = "";
  getElement("high").value = "";
}

async function openLayer() {
  resetBandControls();
  await openScene({ preserveViewport: true });
}

async function openDataset() {
  const { layers, version } = getDataset();
  currentScene = null;
  abortAllRequests();
  removeTileLayers();
  setDatasetVersion(version);
  const imageLayerNames = Object.keys(layers).filter((name) => layers[name].kind === "image");
  setOptions("layer", imageLayerNames);
  getElement("layer-control").hidden = imageLayerNames.length < 2;
  getElement("scene-filter").value = "";
  getElement("date").value = 0;
  resetBandControls();
  await openScenePage(0);
}

async function loadDatasets() {
  datasetByName = await fetchResource(DATASETS_PATH);
  getElement("login").hidden = true;
  getElement("controls").hidden = false;
  getElement("details").hidden = false;
  map.invalidateSize();
  setOptions("dataset", Object.keys(datasetByName));
  await openDataset();
}

async function copyPythonSnippet() {
  const snippet = getElement("python-snippet");
  getSelection().selectAllChildren(snippet);
  // Browsers provide the Clipboard API only on localhost and over TLS.
  if (navigator.clipboard) {
    await navigator.clipboard.writeText(snippet.textContent);
  } else {
    document.execCommand("copy");
  }
}

async function inspectClickedPixel({ latlng }) {
  if (!currentScene) return;
  selectPixel(Math.floor(latlng.lat), Math.floor(latlng.lng));
  await updatePixelPanel(getScenePath(), currentScene, getFrameQuery());
}

const handleLoad = createHandler(loadDatasets);
getElement("login").onsubmit = (event) => {
  event.preventDefault();
  setToken(getElement("token").value.trim());
  handleLoad();
};
getElement("dataset").onchange = createHandler(openDataset);
getElement("scene-filter").oninput = createHandler(() => openScenePage(0));
getElement("previous-page").onclick = createHandler(() => openScenePage(Math.max(pageStartIndex - SCENES_PER_PAGE, 0)));
getElement("next-page").onclick = createHandler(() => openScenePage(pageStartIndex + pageScenes.length));
getElement("scene").onchange = createHandler(() => openScene());
getElement("layer").onchange = createHandler(openLayer);
for (const id of [...CHANNEL_IDS, "stretch", "low", "high", "overlays"]) {
  getElement(id).onchange = createHandler(refreshView);
}
getElement("date").oninput = createHandler(refreshView);
getElement("opacity").oninput = createHandler(updateMap);
getElement("copy").onclick = createHandler(copyPythonSnippet);
map.on("moveend", () => updateCaptions().catch(showError));
map.on("click", createHandler(inspectClickedPixel));
handleLoad();
