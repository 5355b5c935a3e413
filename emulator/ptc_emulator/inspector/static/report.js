// The head of a trace: which test it is, how that failed, what the verdict says, and the agent's uploads.

import { withoutEscapes } from "./ansi.js";
import { $, PagedList, fill, h } from "./dom.js";
import { fileCard } from "./files.js";
import { plural } from "./format.js";
import { linkTo } from "./route.js";

export function showReport({ title, failure, problems, notices, uploads }) {
  // A traceback ends with its cause, so the box starts at the bottom.
  const traceback = h("pre.callout.bad", h("span", withoutEscapes(failure)));
  fill(
    $("#report"),
    title && h("h2", title),
    failure && h("details", { open: true }, h("summary.bad", "Failure"), traceback),
    findings(problems.filter((each) => !each.expected), "problem", "bad"),
    findings(notices, "notice", "warn"),
    findings(problems.filter((each) => each.expected), "expected problem", "muted"),
    uploadedFiles(uploads),
  );
  $("#report").hidden = !$("#report").firstChild;
}

function findings(all, noun, tone) {
  const list = new PagedList("div", 10);
  for (const { kind, message, workspace, conversation } of all) {
    const name = h(`b.${tone}`, kind);
    const link = conversation && h("a", { href: linkTo(`${workspace}/${conversation}`, "timeline") }, "Show");
    list.add(() => h("p", name, " ", withoutEscapes(message), " ", link));
  }
  return all.length && h("details", { open: tone !== "muted" }, h(`summary.${tone}`, plural(all.length, noun)), list.element);
}

export function uploadedFiles(uploads) {
  const list = new PagedList("div.files", 12);
  for (const file of uploads) list.add(() => fileCard(file.workspace, file));
  return uploads.length && h("details", h("summary.muted", plural(uploads.length, "uploaded file")), list.element);
}
