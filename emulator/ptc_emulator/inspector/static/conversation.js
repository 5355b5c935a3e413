// One conversation: its header, its containers, and three views of its entries.

import { withoutEscapes } from "./ansi.js";
import { Refused, download, get, isTrace, path } from "./api.js";
import { ContainerRows } from "./containers.js";
import { ModelContext, savingsInShort } from "./context.js";
import { $, PagedList, fill, h, reporting } from "./dom.js";
import { clockButton, faultButton } from "./faults.js";
import { countdown, joined, plural, shortLabel } from "./format.js";
import { badges, isGoingOn } from "./list.js";
import { Outcome } from "./outcome.js";
import { RawTraffic } from "./raw.js";
import { TABS, linkTo } from "./route.js";
import { Timeline } from "./timeline.js";

const INCOMPLETE = "The journal was full, so the start of this conversation has been dropped.";
const NEAR_THE_END = 40;

export class ConversationView {
  #views = { timeline: new Timeline(), model: new ModelContext(), raw: new RawTraffic() };
  #containers = new ContainerRows();
  #heading = h("div.heading");
  #outcome = new Outcome();
  #saved = h("span.saved");
  #toEnd = h("button.to-end", { hidden: true, onclick: () => this.#scrollToEnd() }, "↓ Latest");
  #incomplete = h("p.callout.warn", { hidden: true }, INCOMPLETE);
  #drawnMembers;
  #members = h("div");
  #panel = h("div");
  #seq = 0;
  #drawn;
  #isLoaded = false;
  #followedTo; // Where following left the scroll position. Late images move the end, but not this.

  constructor(row) {
    const { workspace, id } = (this.row = row);
    this.route = path(workspace, "conversations", id);
    this.links = Object.entries(TABS).map(([tab, name]) => h("a", { href: linkTo(`${workspace}/${id}`, tab), name: tab }, name));
    const save = reporting(() => download(`${this.route}/script`, `conversation-${id}.yaml`));
    this.saveButton = h("button", { id: "download", onclick: save }, "Download as script");
    this.element = h(
      "article.sheet",
      h("a.back", { href: "#/" }, "← Conversations"),
      h("header.top", this.#heading, !isTrace() && h("div.actions", faultButton(workspace), clockButton(workspace), this.saveButton)),
      this.#outcome.element,
      this.#containers.element,
      this.#members,
      this.#incomplete,
      h("div.tabs", h("nav", { ariaLabel: "Views of the conversation" }, this.links), this.#saved),
      this.#panel,
      this.#toEnd,
    );
    this.#drawHeading(row, null, 0);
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
    const [main, { timeline }] = [$("main"), this.#views];
    const height = main.scrollHeight;
    const wasAtEnd = isAtEnd(main) || main.scrollTop === this.#followedTo;
    const follows = this.#isLoaded ? wasAtEnd : !answer.more && isGoingOn(answer.summary);
    this.draw(answer, { mayFold: follows || !this.#isLoaded });
    this.#isLoaded ||= !answer.more;
    const hasChanged = answer.entries.length || main.scrollHeight !== height;
    if (follows && hasChanged && timeline.element.isConnected) this.#scrollToEnd();
    this.#toEnd.hidden = !timeline.element.isConnected || isAtEnd(main);
    return answer.more;
  }

  draw(answer, { mayFold }) {
    const { timeline } = this.#views;
    for (const entry of answer.entries) {
      entry.workspace = this.row.workspace;
      for (const view of [...Object.values(this.#views), this.#outcome]) view.add(entry);
      this.#seq = entry.seq;
    }
    timeline.draw(answer, { mayFold });
    if (!answer.more) this.#outcome.show(answer.summary.status, answer.problems, timeline.steps.length);
    this.#containers.show(answer.containers);
    this.#incomplete.hidden = !answer.incomplete;
    this.#drawHeading(answer.summary, answer.savings, answer.skipped);
    this.#drawMembers(answer.members);
  }

  /** A batch's requests, each a link to its own row. */
  #drawMembers(members) {
    const state = JSON.stringify(members);
    if (state === this.#drawnMembers || !members.length) return;
    this.#drawnMembers = state;
    const list = new PagedList("div.card.members", 20);
    for (const member of members) {
      const href = linkTo(`${this.row.workspace}/${member.id}`, "timeline");
      list.add(() => h("a", { href }, h("b", member.name), h("span.facts", withoutEscapes(member.title)), badges(member)));
    }
    fill(this.#members, list.element);
  }

  #scrollToEnd() {
    const main = $("main");
    main.scrollTop = main.scrollHeight;
    this.#followedTo = main.scrollTop || undefined;
    this.#toEnd.hidden = true;
  }

  #drawHeading(row, savings, skipped) {
    const state = JSON.stringify([row, savings, skipped]);
    if (state === this.#drawn) return;
    this.#drawn = state;
    const facts = joined(
      row.model,
      row.passes && plural(row.passes, "pass", "passes"),
      row.calls && plural(row.calls, "tool call"),
      `workspace ${shortLabel(row.workspace)}`,
      skipped && `clock ${countdown(skipped)} ahead`,
    );
    const batch = row.batch && [" · ", h("a", { href: linkTo(`${row.workspace}/${row.batch}`, "timeline") }, "its batch")];
    const title = withoutEscapes(row.title);
    fill(this.#heading, h("h1", { title }, title), h("p.facts", badges(row), facts, batch));
    fill(this.#saved, row.status === "done" && savings && savingsInShort(savings));
    this.saveButton.disabled = !row.passes;
    this.#views.model.compare(savings);
  }
}

/** A conversation in a trace, where nothing more will happen. */
export function tracedView(trace, row) {
  const view = new ConversationView(row);
  const notices = trace.notices.filter((each) => each.workspace === row.workspace && each.conversation === row.id);
  view.draw({ ...trace.answers[`${view.route}/after/0`], notices }, { mayFold: true });
  return view;
}

const isAtEnd = (box) => box.scrollHeight - box.scrollTop - box.clientHeight < NEAR_THE_END;
