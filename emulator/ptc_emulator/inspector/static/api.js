// Talking to the server, or reading its answers from a trace.

import { $, h } from "./dom.js";

const KEY = "ptc-emulator-key";

const traces = []; // Those in this page. If there is one, there is no server.

export const isTrace = () => traces.length > 0;

export function openTrace(element) {
  traces.push(JSON.parse(element.textContent));
  element.remove();
  return traces.at(-1);
}

function fromTrace(route) {
  for (const { answers, texts, files, pieces, separator } of traces) {
    if (route in answers) return Response.json(answers[route]);
    if (route in texts) return new Response(texts[route].map((index) => pieces[index]).join(separator));
    if (!(route in files)) continue;
    const [type, base64] = files[route];
    return new Response(new Blob([Uint8Array.from(atob(base64), (each) => each.charCodeAt(0))], { type }));
  }
  throw new Refused(404, "The trace does not hold this.");
}

export class Refused extends Error {
  constructor(status, message) {
    super(message.replace(/^ptc-emulator: (.)/, (_, first) => first.toUpperCase()));
    this.status = status;
  }
}

export const path = (...parts) => parts.map(encodeURIComponent).join("/");

export async function request(route, options = {}) {
  if (isTrace()) return fromTrace(route);
  const headers = { "x-api-key": sessionStorage.getItem(KEY) ?? "" };
  const response = await fetch(`/_emulator/inspector/${route}`, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refused(response.status, body?.error?.message ?? response.statusText);
}

export const get = async (route) => (await request(route)).json();
export const post = (route, body = {}) => request(route, { method: "POST", body: JSON.stringify(body) });

export async function download(route, filename) {
  const content = await (await request(route)).blob();
  // A blob's URL has our origin, so it must not have a type that a browser would run.
  const href = URL.createObjectURL(content.slice(0, content.size, "application/octet-stream"));
  h("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function askForKey() {
  const dialog = $("#key-dialog");
  const form = dialog.querySelector("form");
  form.querySelector(".bad").textContent = sessionStorage.getItem(KEY) ? "That is not the key." : "";
  form.onsubmit = (event) => {
    event.preventDefault();
    sessionStorage.setItem(KEY, form.elements.key.value);
    form.reset();
    dialog.close();
  };
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = resolve));
}
