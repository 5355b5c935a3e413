// One conversation: its header, its containers, and three views of its entries.

import { Refused, download, get, path } from "./api.js";
import { ContainerRows } from "./containers.js";
import { ModelContext, savingsInShort } from "./context.js";
import { fill, h, reporting } from "./dom.js";
import { offerFaults } from "./faults.js";
import { joined, plural } from "./format.js";
import { statusBadge } from "./list.js";
import { RawTraffic } from "./raw.js";
import { TABS, linkTo } from "./route.js";
import { Timeline } from "./timeline.js";

const INCOMPLETE = "The journal was full, so the start of this conversation has been dropped.";

export class ConversationView {
  #views = { timeline: new Timeline(), model: new ModelContext(), raw: new RawTraffic() };
  #containers = new ContainerRows();
  #heading = h("div.heading");
  #saved = h("span.saved", { title: "Estimated, against making the same calls directly" });
  #incomplete = h("p.callout.warn", { hidden: true }, INCOMPLETE);
  #panel = h("div");
  #seq = 0;
  #drawn;

  constructor(row) {
    const { workspace, id } = (this.row = row);
    this.route = path(workspace, "conversations", id);
    this.links = Object.entries(TABS).map(([tab, name]) => h("a", { href: linkTo(`${workspace}/${id}`, tab), name: tab }, name));
    const save = reporting(() => download(`${this.route}/script`, `conversation-${id}.yaml`));
    this.saveButton = h("button", { id: "download", onclick: save }, "Download as script");
    const faultButton = h("button", { id: "inject", onclick: () => offerFaults(workspace) }, "Inject fault");
    this.element = h(
      "article.sheet",
      h("a.back", { href: "#/" }, "← Conversations"),
      h("header.top", this.#heading, h("div.actions", faultButton, this.saveButton)),
      this.#containers.element,
      this.#incomplete,
      h("div.tabs", h("nav", { ariaLabel: "Views of the conversation" }, this.links), this.#saved),
      this.#panel,
    );
    this.#drawHeading(row, null);
  }

  showTab(tab) {
    for (const link of this.links) link.ariaCurrent = link.name === tab ? "page" : null;
    const { element } = this.#views[tab];
    if (!element.isConnected) fill(this.#panel, element);
  }

  /** Whether more entries are waiting. */
  async refresh() {
    let answer;
    try {
      answer = await get(`${this.route}/after/${this.#seq}`);
    } catch (error) {
      if (error instanceof Refused && error.status === 404) return false; // The list is about to say so.
      throw error;
    }
    for (const entry of answer.entries) {
      entry.workspace = this.row.workspace;
      for (const view of Object.values(this.#views)) view.add(entry);
      this.#seq = entry.seq;
    }
    this.#views.timeline.tick(answer.now);
    this.#containers.show(answer.containers);
    this.#incomplete.hidden = !answer.incomplete;
    this.#drawHeading(answer.summary, answer.savings);
    return answer.more;
  }

  #drawHeading(row, savings) {
    const state = JSON.stringify([row, savings]);
    if (state === this.#drawn) return;
    this.#drawn = state;
    const facts = joined(
      row.model,
      row.passes && plural(row.passes, "pass", "passes"),
      row.calls && plural(row.calls, "tool call"),
      `workspace ${row.workspace.slice(0, 6)}`,
    );
    fill(this.#heading, h("h1", { title: row.title }, row.title), h("p.facts", statusBadge(row.status), facts));
    fill(this.#saved, row.status === "done" && savings && savingsInShort(savings));
    this.saveButton.disabled = !row.passes;
    this.#views.model.compare(savings);
  }
}
