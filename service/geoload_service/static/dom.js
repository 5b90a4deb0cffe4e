// Access to the page's elements. Names from a dataset enter the page only as text, never as markup.

export function getElement(id) {
  return document.getElementById(id);
}

export function createElement(tagName, textContent = "", properties = {}) {
  return Object.assign(document.createElement(tagName), { textContent, ...properties });
}

/** Replace the options of a `select` element. Each name is both the text and the value of its option. */
export function setOptions(selectId, names) {
  getElement(selectId).replaceChildren(...names.map((name) => new Option(name, name)));
}

/** Display `error`, unless it only reports an aborted request. */
export function showError(error) {
  if (error.name === "AbortError") return;
  const isNetworkError = error instanceof TypeError;
  const banner = getElement("error");
  banner.textContent = isNetworkError ? `The server cannot be reached (${error.message}).` : error.message;
  banner.hidden = false;
}

/** Return an event handler that hides the previous error, runs `action`, and displays any error that it throws. */
export function createHandler(action) {
  return (event) => {
    getElement("error").hidden = true;
    Promise.resolve(event).then(action).catch(showError);
  };
}
