// Chooses the view for the address and the token, and shows it.

import { address } from "./address.js";
import { call, session } from "./api.js";
import { withCohort } from "./cohort.js";
import { el, live } from "./dom.js";
import { cell, follow } from "./live.js";
import { navigation } from "./navigation.js";
import { hasSeveralRanges } from "./ranges.js";
import { polled } from "./request.js";
import { coxView } from "./views/cox.js";
import { curvesView } from "./views/curves.js";
import { manageView } from "./views/manage.js";
import { newStudyView } from "./views/new-study.js";
import { overviewView } from "./views/overview.js";
import { createPausedNotice, createPausedView, isPausedError } from "./views/paused.js";
import { createRoundsView } from "./views/rounds.js";
import { signInView } from "./views/sign-in.js";
import { siteView } from "./views/site.js";
import { surfaceView } from "./views/surface.js";
import { emptyState, failure, loading } from "./widgets.js";

const hasNumbers = ({ capabilities, covariates }) =>
  covariates.some(hasSeveralRanges) ||
  (capabilities.kernel_smoothing && covariates.some(({ levels, edges }) => !levels && !edges));

const ANALYSIS = [
  { key: "overview", title: "Overview", build: withCohort(overviewView) },
  { key: "curves", title: "Curves", build: withCohort(curvesView) },
  { key: "surface", title: "Surface", build: withCohort(surfaceView), suits: hasNumbers },
  { key: "cox", title: "Regression", build: withCohort(coxView) },
];
const ROUNDS = {
  key: "rounds",
  title: "Rounds",
  build: createRoundsView,
  suits: ({ capabilities }) => capabilities.rounds,
};
const VIEWS = {
  trustee: [ROUNDS],
  analyst: [...ANALYSIS, ROUNDS],
  admin: [...ANALYSIS, ROUNDS, { key: "manage", title: "Manage", build: manageView }],
  site: [{ key: "submit", title: "Submit", build: siteView }],
};
const NEW_STUDY = { key: "new", title: "New study", build: newStudyView };
const PAUSED = { title: "Study paused", build: createPausedView };
const UNKNOWN_STUDY = {
  title: "Unknown study",
  build: () =>
    emptyState(
      "This token does not open that study",
      live(
        () => address.get("study"),
        (name) => el("p", `The address is for “${name}”, which is gone or needs another token.`),
      ),
      el("a.button", { href: "#" }, "Go to your study"),
    ),
};

/** The view, and the study without the parts that change: they would build the view anew. */
function route({ role, studies }) {
  const [name, key] = [address.get("study"), address.get("view")];
  if (role === "admin" && (key === NEW_STUDY.key || !studies.length)) return { view: NEW_STUDY };
  const found = studies.find((one) => name === null || one.name === name);
  if (!found) return { view: UNKNOWN_STUDY };
  const { records, releases, revision, closed, paused, ...study } = found;
  const views = VIEWS[role].filter(({ suits }) => suits?.(study) ?? true);
  return { study, views, view: views.find((view) => view.key === key) ?? views[0] };
}

function page(title, content) {
  document.title = `${title} · privsurv`;
  const main = el("main", { tabindex: -1 }, el("h1.unseen", title), content);
  queueMicrotask(() => (main.querySelector("[data-first]") ?? main).focus({ preventScroll: true }));
  return main;
}

function signedIn() {
  const me = polled(() => ({ path: "me", view: address.get("view") }));
  const changes = cell(0);
  const drafts = new Map();

  /** A call that changes something on the server. Everything on the page is then read again. */
  async function change(...request) {
    const answer = await call(...request);
    me.retry();
    await me.settled();
    changes.set(changes.get() + 1);
    return answer;
  }

  function show({ view, study }) {
    const context = {
      study,
      view,
      role: me.value?.role,
      tokenName: me.value?.name,
      standing: () => me.value.studies.find(({ id }) => id === study.id),
      list: (path) => polled(() => ({ path, changes: changes.get() })),
      change,
      drafts,
    };
    const content = [study && createPausedNotice(context), view.build(context)];
    return page(study ? `${view.title}: ${study.name}` : view.title, content);
  }

  const place = () => (isPausedError(me.error) ? { view: PAUSED } : me.value && route(me.value));
  follow(
    () => !address.get("study") && place()?.study?.name,
    (study) => study && address.set({ study }),
  );
  // The form then stays when someone else creates the first study.
  follow(
    () => place()?.view === NEW_STUDY && address.get("view") !== NEW_STUDY.key,
    (isImplicit) => isImplicit && address.set({ view: NEW_STUDY.key }),
  );
  return [
    masthead(navigation(() => me.value, place)),
    el(
      "div.banner",
      { "aria-busy": () => me.busy },
      live(
        () => me.failed && !isPausedError(me.error) && me.error.message,
        () => failure(me.error, () => me.retry()),
      ),
    ),
    live(() => !me.value && me.busy, loading),
    live(place, show),
  ];
}

const logo = () => el("img", { src: "static/icon.svg", alt: "", width: 24, height: 24 });
const masthead = (content) => el("header.masthead", el("span.brand", logo(), "privsurv"), content);

live(
  () => ({ token: session.token }),
  ({ token }) => (token ? signedIn() : [masthead(), page("Sign in", signInView())]),
  document.body,
);
