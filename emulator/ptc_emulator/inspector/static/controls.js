// Keyboard shortcuts, the theme switch, and dialogs' buttons.

import { $ } from "./dom.js";
import { TABS, currentRoute, linkTo } from "./route.js";

const THEME = "ptc-emulator-theme";

export function installControls(list) {
  const root = document.documentElement;
  root.style.colorScheme = localStorage.getItem(THEME) ?? "";
  $("#theme").onclick = () => {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const other = system === "dark" ? "light" : "dark";
    // Switching back means following the system again.
    root.style.colorScheme = root.style.colorScheme === other ? "" : other;
    localStorage.setItem(THEME, root.style.colorScheme);
  };
  $("#help").onclick = () => $("#help-dialog").showModal();
  for (const button of document.querySelectorAll("[data-close]")) {
    button.onclick = () => button.closest("dialog").close();
  }

  const shortcuts = {
    j: () => list.move(1),
    k: () => list.move(-1),
    c: () => $("#to-containers:not([hidden])")?.click(),
    f: () => $("#inject")?.click(),
    t: () => $("#clock")?.click(),
    d: () => $("#download")?.click(),
    "/": () => $("#search").select(),
    "?": () => $("#help").click(),
    ...Object.fromEntries(Object.keys(TABS).map((tab, index) => [index + 1, () => showTab(tab)])),
  };
  document.onkeydown = (event) => {
    const busy = event.target.matches("input, select") || $("dialog[open]");
    if (busy || event.ctrlKey || event.metaKey || event.altKey || !shortcuts[event.key]) return;
    event.preventDefault();
    shortcuts[event.key]();
  };
}

function showTab(tab) {
  const { key } = currentRoute();
  if (key) location.replace(linkTo(key, tab));
}
