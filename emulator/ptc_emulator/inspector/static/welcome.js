// What shows before there is any traffic: how to send some.

import { h, reporting, toast } from "./dom.js";
import { faultButton } from "./faults.js";

const ONLY_SCRIPTS = "Only scripts answer here. To try an agent that has none, start the server with --improvise.";

export function welcome({ fallback, needs_key }) {
  const key = needs_key ? "YOUR_CLIENT_KEY" : "local";
  const shell = `export ANTHROPIC_BASE_URL=${location.origin}\nexport ANTHROPIC_API_KEY=${key}`;
  const python = `client = anthropic.Anthropic(base_url="${location.origin}", api_key="${key}")`;
  return h(
    "div.sheet.welcome",
    h("h1", "Waiting for an agent"),
    h("p.muted", "Point one here, and its conversations appear as they happen.", !needs_key && " Any API key will do."),
    snippet("In the agent's shell", shell),
    snippet("Or in Python", python),
    h("p.muted", fallback ? `What no script matches goes to: ${fallback}.` : ONLY_SCRIPTS),
    h("div.actions", faultButton()),
  );
}

function snippet(title, text) {
  const copy = reporting(async () => {
    await navigator.clipboard.writeText(text);
    toast("Copied.");
  });
  // Browsers offer no clipboard to plain HTTP beyond localhost.
  const button = navigator.clipboard && h("button.more", { onclick: copy }, "Copy");
  return h("section.card", h("header", h("h4", title), button), h("pre", text));
}
