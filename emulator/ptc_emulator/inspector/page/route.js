// Where the user is. It lives in the URL's fragment, so that links and the back button work.

export const TABS = { timeline: "Timeline", model: "What the model saw", raw: "Raw" };

export const keyOf = (row) => `${row.workspace}/${row.id}`;
export const linkTo = (key, tab = currentRoute().tab) => `#/${key}/${tab}`;

export function currentRoute() {
  const [, key, tab] = location.hash.match(/^#\/([0-9a-f]+\/[\w-]+)(?:\/(\w+))?$/) ?? [];
  return {
    containers: location.hash === "#/containers",
    key,
    tab: Object.hasOwn(TABS, tab) ? tab : "timeline",
  };
}
