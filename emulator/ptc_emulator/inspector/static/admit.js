// Letting the improviser call the agent's tools, one by one, with what each would be given in view.

import { get, path, post } from "./api.js";
import { $, fill, h, reporting, setText } from "./dom.js";
import { plural, shortLabel } from "./format.js";

const admittedOptions = new Set();

export function showUnadmitted(number) {
  $("#unadmitted").hidden = !number;
  setText($("#unadmitted span"), `The improviser has left ${plural(number, "tool")} alone, as it calls only those that you admit.`);
  $("#unadmitted button").onclick = reporting(offerTools);
}

async function offerTools() {
  const { tools } = await get("unadmitted");
  const several = new Set(tools.map((each) => each.workspace)).size > 1;
  fill($("#admit-dialog ul"), tools.map((tool) => toolOffer(tool, several)));
  $("#admit-dialog").showModal();
}

function toolOffer({ workspace, name, description, input, option }, withWorkspace) {
  const admit = reporting(async () => {
    await post(path(workspace, "admit"), { name });
    Object.assign(button, { disabled: true, textContent: "Admitted" });
    admittedOptions.add(option);
    setText($("#admit-dialog .keep code"), [...admittedOptions].join(" "));
    $("#admit-dialog .keep").hidden = false;
  });
  const button = h("button", { onclick: admit, ariaLabel: `Admit ${name}` }, "Admit");
  return h(
    "li",
    h("span", h("b", name), withWorkspace && h("span.muted", ` in workspace ${shortLabel(workspace)}`)),
    button,
    description && h("p.muted", description),
    input ? h("pre", input) : h("p.warn", "No input fits its schema. Give it input_examples."),
  );
}
