// `<ptc-trace>`: a trace's conversations inside another page. `page.py` puts STYLES before this.

import { openTrace } from "./api.js";
import { tracedView } from "./conversation.js";
import { PagedList, h } from "./dom.js";
import { uploadedFiles } from "./report.js";

// The id gives each rule more weight than the page's own, which `revert` then takes back.
const sheet = new CSSStyleSheet();
sheet.replaceSync(`:is(ptc-trace, #ptc-trace) {
  :where(*), :where(*)::before, :where(*)::after { all: revert; }
  ${STYLES.replace(":root", "&").replace("color-scheme: light dark;", "")}
  & { display: block; min-height: 1px; color: var(--ink); background: var(--page); text-align: start; }
  .sheet { max-width: none; padding: 14px 16px; }
  .sheet + .sheet { border-top: 1px solid var(--line); }
  .tabs { position: static; }
  h1 { font-size: 15px; }
  .back { display: none; }
}`);
document.adoptedStyleSheets = [...document.adoptedStyleSheets, sheet];

function embeddedView(trace, row) {
  const view = tracedView(trace, row);
  view.showTab("timeline");
  view.element.onclick = (event) => {
    const link = event.target.closest("a");
    if (!link) return;
    event.preventDefault(); // The address is the other page's.
    if (link.name) view.showTab(link.name);
  };
  return view.element;
}

const watcher = new IntersectionObserver((changes) => {
  for (const { target } of changes.filter((each) => each.isIntersecting)) {
    watcher.unobserve(target);
    const trace = openTrace(target.querySelector("script"));
    const list = new PagedList("div", 10);
    for (const row of trace.rows) list.add(() => embeddedView(trace, row));
    target.append(trace.rows.length ? list.element : h("p.sheet.muted", "No request reached the emulator."));
    if (trace.uploads.length) target.append(h("div.sheet", uploadedFiles(trace.uploads)));
  }
}, { rootMargin: "100000px" });
for (const element of document.querySelectorAll("ptc-trace")) watcher.observe(element);
