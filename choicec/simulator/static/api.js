export class RequestError extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** POSTs `body` as JSON, or sends a GET without it. */
async function sendRequest(path, body, signal) {
  const post = { method: "POST", body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(`/api/${path}`, { signal, ...(body && post) }).catch((error) => {
    if (signal?.aborted) throw error;
    throw new RequestError("The simulator is not responding. Your edits stay on this page.", 0);
  });
  if (response.ok) return response;
  const isJson = response.headers.get("Content-Type") === "application/json";
  throw new RequestError(isJson ? (await response.json()).error : await response.text(), response.status);
}

export async function fetchJson(path, body, signal) {
  return (await sendRequest(path, body, signal)).json();
}

export async function downloadFile(path, body, fileName) {
  const url = URL.createObjectURL(await (await sendRequest(path, body)).blob());
  Object.assign(document.createElement("a"), { href: url, download: fileName }).click();
  URL.revokeObjectURL(url);
}
