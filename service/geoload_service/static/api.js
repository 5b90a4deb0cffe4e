// Requests to the service, with authentication, retries and cancellation.

import { getElement } from "./dom.js";

export const DATASETS_PATH = "datasets";
const TOKEN_STORAGE_KEY = "token";
const MAX_ATTEMPT_COUNT = 10;
const RETRY_DELAY_MS = 1000;

const controllerByKind = new Map();
let datasetVersion = null;
let pendingRequestCount = 0;

export function getToken() {
  return sessionStorage.getItem(TOKEN_STORAGE_KEY);
}

export function setToken(token) {
  sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
}

/** Make later requests for a dataset fail unless the dataset still has `version`. */
export function setDatasetVersion(version) {
  datasetVersion = version;
}

/** Return the body of a GET request, as a `Blob` for a PNG and otherwise as parsed JSON. */
export async function fetchResource(path, query = {}, signal = undefined) {
  const headers = {};
  const token = getToken();
  if (token) headers.Authorization = `Bearer ${token}`; // Unlike a URL, a header reaches no log or history.
  if (path !== DATASETS_PATH) headers["Geoload-Version"] = datasetVersion;
  changePendingRequestCount(1);
  try {
    const response = await fetchWithRetries(`${path}?${encodeQuery(query)}`, { headers, signal });
    if (response.ok) return await (path.endsWith(".png") ? response.blob() : response.json());
    if (response.status === 401) {
      getElement("login").hidden = false;
      if (!token) throw new DOMException("", "AbortError"); // The first prompt for a token displays no error.
    }
    throw new Error(await readErrorMessage(response));
  } finally {
    changePendingRequestCount(-1);
  }
}

/** Abort the previous request of `kind`, whose late response would overwrite this one, and call `fetchResource`. */
export function fetchLatest(kind, path, query) {
  abortRequest(kind);
  const controller = new AbortController();
  controllerByKind.set(kind, controller);
  return fetchResource(path, query, controller.signal);
}

/** Abort the request that `fetchLatest` last started for `kind`. */
export function abortRequest(kind) {
  controllerByKind.get(kind)?.abort();
}

/** Abort every request that `fetchLatest` has started. */
export function abortAllRequests() {
  for (const controller of controllerByKind.values()) controller.abort();
}

/** Return the first response that is not a 503, or the response to the last attempt. */
async function fetchWithRetries(url, options) {
  for (let attemptCount = 1; ; attemptCount++) {
    const response = await fetch(url, options);
    if (response.status !== 503 || attemptCount === MAX_ATTEMPT_COUNT) return response;
    await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
  }
}

/** Return `query` as URL parameters. An array repeats its parameter, and an empty string omits it. */
function encodeQuery(query) {
  const parameters = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      if (value !== "") parameters.append(name, value);
    }
  }
  return parameters;
}

async function readErrorMessage(response) {
  if (response.status === 409) return "The dataset has changed. Reload the page.";
  try {
    return (await response.json()).detail;
  } catch {
    return `The server responded with status ${response.status}.`;
  }
}

function changePendingRequestCount(increment) {
  pendingRequestCount += increment;
  getElement("loading").hidden = pendingRequestCount === 0;
}
