// The bar at the top: the study, its views, and who is signed in.

import { address, freshLink } from "./address.js";
import { session } from "./api.js";
import { el, live } from "./dom.js";
import { button } from "./widgets.js";

// Links, because a select would open each study that the arrow keys pass.
function studyMenu(names, { study, view }) {
  const link = (name) =>
    el("a", { href: freshLink({ study: name, view: study ? view.key : "overview" }) }, name);
  const close = () => (menu.open = false);
  const menu = el(
    "details.studies",
    {
      onclick: ({ target }) => target.closest("a") && close(),
      onkeydown: ({ key }) => key === "Escape" && close(),
      onfocusout: ({ relatedTarget }) => relatedTarget && !menu.contains(relatedTarget) && close(),
    },
    el("summary.study", { "aria-label": "Study" }, study?.name ?? "Choose a study"),
    el("div.card", names.map(link)),
  );
  return menu;
}

function tabs({ views = [], view: current }) {
  const tab = (view) => {
    const href = () => address.link({ view: view.key });
    return el("a", { href, "aria-current": view === current && "page" }, view.title);
  };
  return el("nav", { "aria-label": "Views" }, views.map(tab));
}

const bar = ({ role, name, studies, place }) => [
  role === "admin"
    ? studies.length > 0 && studyMenu(studies, place)
    : place?.study && el("span.study", place.study.name),
  place && tabs(place),
  el(
    "div.account",
    role === "admin" && el("a", { href: freshLink({ view: "new" }) }, "New study"),
    el("a", { href: "docs" }, "API"),
    role && el("span.who", name === role ? role : `${name} (${role})`),
    button("Sign out", () => session.close()),
  ),
];

export const navigation = (me, place) =>
  live(() => ({ ...me(), studies: me()?.studies.map(({ name }) => name), place: place() }), bar);
