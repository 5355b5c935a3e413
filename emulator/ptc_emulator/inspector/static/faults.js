// Making things go wrong: the dialogs for faults and the clock, and the faults that wait to fire.

import { get, path, post } from "./api.js";
import { $, fill, h, reporting, toast } from "./dom.js";
import { count, countdown, joined, shortLabel } from "./format.js";

const NEXT = "next";
const THROUGHOUT = 100_000; // A fault that is to fire more often than this never stops.
const whose = (workspace) => (workspace === NEXT ? "the next agent to send a request" : `workspace ${shortLabel(workspace)}`);

/** With no workspace, the fault is for whichever agent comes next. */
export const faultButton = (workspace = NEXT) =>
  h("button", { id: "inject", onclick: reporting(() => offerFaults(workspace)) }, "Inject fault");

export const clockButton = (workspace) => h("button", { id: "clock", onclick: () => offerClock(workspace) }, "Advance clock");

async function offerFaults(workspace) {
  const { types } = await get("fault-types");
  const select = $("#fault-dialog select");
  const chosen = () => types[select.selectedIndex];
  fill(select, types.map(({ type, status }) => h("option", { value: type }, joined(type, status))));
  select.onchange = () => {
    fill($("#fault-needs"), `${chosen().what} It needs ${chosen().needs}.`);
    fill($("#fault-options"), Object.entries(chosen().options).map(optionField));
  };
  select.onchange();
  ask($("#fault-dialog"), workspace, async (fields) => {
    const value = ({ type, value, valueAsNumber }) => (type === "number" ? valueAsNumber : value);
    const options = Object.keys(chosen().options).map((name) => [name, value(fields[name])]);
    await post(path(workspace, "faults"), { type: chosen().type, ...Object.fromEntries(options) });
  });
}

function optionField([name, schema]) {
  const limits = { min: schema.minimum, max: schema.maximum ?? "", step: schema.type === "integer" ? 1 : "any" };
  const field = schema.enum
    ? h("select", { name }, schema.enum.map((each) => h("option", each)))
    : h("input", { name, type: "number", required: true, ...limits });
  field.value = schema.default;
  return h("label", schema.title, field, h("small.muted", schema.description));
}

function offerClock(workspace) {
  ask($("#clock-dialog"), workspace, async ({ seconds }) => {
    await post(path(workspace, "clock"), { advance_seconds: seconds.valueAsNumber });
    toast(`The clock has moved by ${countdown(seconds.valueAsNumber)}.`);
  });
}

function ask(dialog, workspace, submit) {
  const form = dialog.querySelector("form");
  form.querySelector(".whose").textContent = whose(workspace);
  form.onsubmit = reporting(async (event) => {
    event.preventDefault();
    dialog.close();
    await submit(form.elements);
  });
  dialog.showModal();
}

let drawnFaults;

export function showQueuedFaults({ listed, total }) {
  const state = JSON.stringify([listed, total]);
  if (state === drawnFaults) return;
  drawnFaults = state;
  const rows = listed.map(({ id, workspace, type, times, needs }) => {
    const cancel = reporting(() => post(path("faults", id, "cancel")));
    return h(
      "li",
      h("b", `${type}${times > THROUGHOUT ? ", throughout" : times > 1 ? ` × ${count(times)}` : ""}`),
      h("span.facts", joined(`queued for ${whose(workspace)}`, `needs ${needs}`)),
      h("button.more", { onclick: cancel, ariaLabel: `Cancel ${type}` }, "Cancel"),
    );
  });
  fill($("#queued"), rows, total > listed.length && h("li.muted", `and ${count(total - listed.length)} more`));
}
