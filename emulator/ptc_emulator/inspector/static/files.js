// Files that code wrote or the agent uploaded, and images and other blocks that the agent sent.

import { download, get, path, request } from "./api.js";
import { PagedList, fill, h, reporting } from "./dom.js";
import { bytes } from "./format.js";

const IMAGE_TYPE = /^image\/(png|jpeg|gif|webp|svg\+xml)$/;
const MAX_PREVIEW_BYTES = 10e6;

export function fileCard(workspace, file) {
  const route = path(workspace, "files", file.id);
  const save = reporting(() => download(route, file.filename));
  const caption = h(
    "figcaption",
    h("button.more", { onclick: save, title: "Download" }, file.filename),
    h("span.muted", bytes(file.size_bytes)),
  );
  const card = h("figure.file", caption);
  if (IMAGE_TYPE.test(file.mime_type) && file.size_bytes <= MAX_PREVIEW_BYTES) {
    dataUrl(route).then(
      (src) => card.prepend(h("img", { src, alt: file.filename })),
      (error) => caption.append(h("span.muted", error.message)),
    );
  }
  return card;
}

export function attachments({ workspace, conversation, seq }) {
  const list = new PagedList("div.files", 12);
  const card = ({ type, src, text }) =>
    src ? h("figure.file", h("img", { src, alt: "An image from the agent" })) : h("div.stream", h("h4", type), h("pre", text));
  get(path(workspace, "conversations", conversation, "attachments", seq)).then(
    (answer) => answer.attachments.forEach((each) => list.add(() => card(each))),
    (error) => fill(list.element, h("p.muted", error.message)),
  );
  return list.element;
}

/** Unlike a blob's URL it has no origin, so an SVG is harmless even in a tab of its own. */
async function dataUrl(route) {
  const content = await (await request(route)).blob();
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(content);
  });
}
