// Talking to the server.

import { $, h } from "./dom.js";

const KEY = "ptc-emulator-key";

export class Refused extends Error {
  constructor(status, message) {
    super(message.replace(/^ptc-emulator: (.)/, (_, first) => first.toUpperCase()));
    this.status = status;
  }
}

export const path = (...parts) => parts.map(encodeURIComponent).join("/");

export async function request(route, options = {}) {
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
