// Polls the server, and shows whatever the URL asks for.

import { showUnadmitted } from "./admit.js";
import { Refused, askForKey, get, openTrace } from "./api.js";
import { ContainersView } from "./containers.js";
import { installControls } from "./controls.js";
import { ConversationView, tracedView } from "./conversation.js";
import { $, fill, h, setText } from "./dom.js";
import { showQueuedFaults } from "./faults.js";
import { count, joined } from "./format.js";
import { ConversationList } from "./list.js";
import { currentRoute, keepListBehind, keyOf, linkTo } from "./route.js";
import { showReport } from "./report.js";
import { welcome } from "./welcome.js";

const POLL_MS = 400;
const GONE = "This conversation is gone: its workspace was reset, the journal filled up, or the server restarted.";

const trace = $("script.trace") && openTrace($("script.trace"));
const list = new ConversationList(pollNow);
const sideBySide = matchMedia("(width > 760px)");
let overview;
let view;
let viewName;
let hurry = false;
let wake = () => {};

function show(name, create) {
  if (name === viewName) return;
  [viewName, view] = [name, create()];
  fill($("main"), view.element);
  $("main").scrollTop = 0;
}

function navigate() {
  if (!overview) return;
  const { containers, key, tab } = currentRoute();
  const row = list.rows.get(key);
  if (row || !key) keepListBehind(!sideBySide.matches);
  const message = (text) => show(text, () => ({ element: h("p.sheet.muted", text) }));
  if (trace && (containers || !list.rows.size)) {
    message("No request reached the emulator.");
  } else if (containers) {
    show("containers", () => new ContainersView((each) => list.rows.get(each)?.title));
  } else if (row) {
    // With a seed, a conversation after a reset has the id of one from before.
    show(`${key} ${row.started}`, () => (trace ? tracedView(trace, row) : new ConversationView(row)));
    view.showTab(tab);
  } else if (overview.more) {
    message("Reading the journal…");
  } else if (!list.rows.size) {
    if (key) location.replace("#/");
    show(`welcome ${overview.fallback}`, () => ({ element: welcome(overview) }));
  } else if (key) {
    message(GONE);
  } else if (sideBySide.matches && list.shown.length) {
    location.replace(linkTo(keyOf((trace && suspectRow()) || list.shown[0])));
  } else {
    message("Choose a conversation.");
  }
  list.select(key);
  document.body.dataset.panes = containers || !list.rows.size ? "main" : key ? "detail" : "list";
  $("#to-conversations").ariaCurrent = containers ? null : "page";
  $("#to-containers").ariaCurrent = containers ? "page" : null;
}

/** The row that a trace opens on. One with a problem comes first, as a refusal may be an injected fault. */
function suspectRow() {
  const blamed = new Set(trace.problems.filter((each) => !each.expected).map((each) => `${each.workspace}/${each.conversation}`));
  const isRed = (row) => row.badges.some(([, tone]) => tone === "bad");
  return list.shown.find((row) => blamed.has(keyOf(row))) ?? list.shown.find(isRed);
}

function drawBar() {
  const { sandbox, fallback, containers, limits_hit, faults, unadmitted } = overview;
  setText($("#to-conversations .count"), count(list.rows.size));
  setText($("#to-containers .count"), count(containers));
  setText($("#setup"), joined(`sandbox: ${sandbox}`, `model: ${fallback ?? "scripts"}`));
  showLimits(limits_hit);
  showQueuedFaults(faults);
  showUnadmitted(unadmitted);
}

function showLimits(limits) {
  setText($("#limits"), `A limit was hit: ${limits.join("; ")}.`);
  $("#limits").hidden = !limits.length;
}

function showConnection(state, tone) {
  setText($("#connection"), state);
  $("#connection").className = `badge ${tone}`;
}

/** Whether the server has more to tell at once. */
async function poll() {
  try {
    const answer = await get(`overview?cursor=${overview?.cursor ?? ""}`);
    await list.apply(answer);
    overview = answer;
    drawBar();
    navigate();
    const more = await view?.refresh?.(overview);
    showConnection("live", "good");
    return more || overview.more;
  } catch (error) {
    if (error instanceof Refused && error.status === 401) {
      showConnection("locked", "agent");
      await askForKey();
      return true;
    }
    showConnection("offline", "bad");
    console.warn(error);
    return false;
  }
}

function pollNow() {
  hurry = true;
  wake();
}

async function showTrace() {
  overview = { more: false };
  showReport(trace);
  setText($("#to-conversations .count"), count(trace.rows.length));
  setText($("#setup"), `sandbox: ${trace.sandbox}`);
  showLimits(trace.limits_hit);
  showConnection("trace", "");
  for (const each of document.querySelectorAll(".live-only")) each.hidden = true;
  await list.apply({ rows: trace.rows, replace: true });
  for (;;) {
    await list.apply({ rows: [] });
    navigate();
    await new Promise((resolve) => (wake = resolve));
  }
}

installControls(list);
document.onvisibilitychange = pollNow;
window.onhashchange = () => {
  navigate();
  pollNow();
};

if (trace) await showTrace();
for (;;) {
  hurry = false;
  const more = !document.hidden && (await poll());
  if (more || hurry) continue;
  await new Promise((resolve) => setTimeout((wake = resolve), POLL_MS));
}
