// Containers, with their state, the time they have left, and a button to end it.

import { get, isTrace, path, post } from "./api.js";
import { fill, h, reporting, setText, toast } from "./dom.js";
import { countdown, joined, plural } from "./format.js";
import { linkTo } from "./route.js";

const STATE_TONES = { running: "model", suspended: "agent", idle: "good", timed_out: "bad", late: "bad" };
const NO_DEADLINE = { late: "timed out; holds the outcome", dropped: "dropped to make room" };

/** Rows are updated in place, so that a countdown never takes the focus from a button. */
export class ContainerRows {
  #rows = new Map();
  element = h("ul.containers.card");

  constructor(titleOf) {
    this.titleOf = titleOf;
  }

  show(containers) {
    const current = new Map(containers.map((each) => [`${each.workspace}/${each.conversation}/${each.id}`, each]));
    for (const [key, row] of this.#rows) {
      if (current.has(key)) continue;
      row.element.remove();
      this.#rows.delete(key);
    }
    for (const [key, container] of current) {
      if (!this.#rows.has(key)) this.#rows.set(key, this.#newRow(container));
      this.#rows.get(key).update(container);
    }
  }

  #newRow({ workspace, id, conversation }) {
    const expire = reporting(async () => {
      await post(path(workspace, "containers", id, "expire"));
      toast("The container has expired.");
    });
    const [state, facts] = [h("span"), h("span.facts")];
    const button = h("button", { onclick: expire }, "Expire now");
    const key = `${workspace}/${conversation}`;
    const link = this.titleOf && h("a", { href: linkTo(key) }, this.titleOf(key) ?? conversation);
    const element = h("li", state, h("code", id), link, !isTrace() && [facts, button]);
    this.element.append(element);
    const update = (container) => {
      const timed = container.seconds_left !== null;
      const fate = timed ? `expires in ${countdown(container.seconds_left)}` : NO_DEADLINE[container.state];
      state.className = `badge ${STATE_TONES[container.state] ?? ""}`;
      setText(state, container.state.replace("_", " "));
      setText(facts, joined(container.state === "suspended" && timed && container.waiting && `awaits ${plural(container.waiting, "result")}`, fate ?? "in use"));
      button.disabled = !timed;
    };
    return { element, update };
  }
}

export class ContainersView {
  #note = h("p.muted");

  constructor(titleOf) {
    this.rows = new ContainerRows(titleOf);
    this.element = h("div.sheet", h("h1", "Containers"), this.#note, this.rows.element);
  }

  async refresh(overview) {
    const { containers } = await get("containers");
    this.rows.show(containers);
    fill(
      this.#note,
      containers.length ? "Expiring a suspended container makes its calls raise TimeoutError." : "There are none. One is made when code first runs.",
      overview.containers > containers.length && ` Only the busiest ${containers.length} are listed.`,
    );
  }
}
