// The dialog that makes something go wrong.

import { path, post } from "./api.js";
import { $, fill, h, reporting, toast } from "./dom.js";

const FAULTS = {
  overloaded: "answer 529",
  rate_limit: "answer 429",
  api_error: "answer 500",
  thread_unsupported: "refuse a thread with 400",
  stream_error: "fail in mid-stream",
  disconnect: "drop the connection",
  slow: "delay each event",
  container_lost: "lose a suspended container",
  shuffle: "reorder parallel calls",
  tool_error: "fail a server tool",
  max_tokens: "cut the model short",
  refusal: "make the model refuse",
  pause_turn: "pause the turn",
};

export function offerFaults(workspace) {
  const dialog = $("#fault-dialog");
  const form = dialog.querySelector("form");
  const { type, times } = form.elements;
  fill(type, Object.entries(FAULTS).map(([value, effect]) => h("option", { value }, `${value}: ${effect}`)));
  form.querySelector("code").textContent = workspace.slice(0, 6);
  form.onsubmit = reporting(async (event) => {
    event.preventDefault();
    dialog.close();
    await post(path(workspace, "faults"), { type: type.value, times: times.valueAsNumber });
    toast(`${type.value} will strike at the next chance.`);
  });
  dialog.showModal();
}
