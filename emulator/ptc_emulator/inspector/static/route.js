// Where the user is. It lives in the URL's fragment, so that links and the back button work.

export const TABS = { timeline: "Timeline", model: "What the model saw", raw: "Raw" };

export const keyOf = (row) => `${row.workspace}/${row.id}`;
export const linkTo = (key, tab = currentRoute().tab) => `#/${key}/${tab}`;

let listIsBehind = false;

/** Where a conversation hides the list, Back leads to the list, however the conversation was opened. */
export function keepListBehind(isNarrow) {
  if (!currentRoute().key) return void (listIsBehind = isNarrow && !currentRoute().containers);
  listIsBehind ||= Boolean(history.state?.listIsBehind);
  if (isNarrow && !listIsBehind) {
    const here = location.href;
    history.replaceState(null, "", "#/");
    history.pushState(null, "", here);
    listIsBehind = true;
  }
  if (listIsBehind && !history.state) history.replaceState({ listIsBehind }, ""); // For a reload.
}

export function currentRoute() {
  const [, key, tab] = location.hash.match(/^#\/([0-9a-f]+\/[\w-]+)(?:\/(\w+))?$/) ?? [];
  return {
    containers: location.hash === "#/containers",
    key,
    tab: Object.hasOwn(TABS, tab) ? tab : "timeline",
  };
}
