// The form that defines a study, and the review before it is saved for good.

import { address, freshLink } from "../address.js";
import { call } from "../api.js";
import { choice, input, toggle, when } from "../controls/fields.js";
import { entry, form } from "../controls/form.js";
import { timeUnits } from "../controls/settings.js";
import { createTrusteeFields, createTrusteesField, readTrustees } from "../controls/trustees.js";
import { el, live } from "../dom.js";
import { cell } from "../live.js";
import { Unreadable, lines, number, numbers, required, resourceName, text } from "../parse.js";
import { actions, button, folded, formatInlineCode, note } from "../widgets.js";
import { definition } from "./definition.js";
import { createStudy } from "./study-creation.js";

const LIMITS = { min: "Lowest", max: "Highest", step: "Rounded to" };
const SETTINGS = {
  time_step: "Round times up to",
  min_alpha: "Smallest α for a site",
  min_at_risk: "Fewest at risk on a curve",
  min_release: "Fewest in a release",
};
const SCENARIO = { sites: "Expected hospitals", updates: "Later data cuts" };
const WORDS = { ...LIMITS, ...SETTINGS, alpha: "Privacy level α", public_key: "Public key" };
const MECHANISMS = [
  { key: "records", label: "Records: a row for each patient, with a private status" },
  { key: "table", label: "A table: noisy counts, and everything private", isTable: true },
  {
    key: "pooled",
    label: "Pooled: masked tables, and trustees add the noise once",
    isTable: true,
    hasTrustees: true,
  },
];
const KINDS = [
  ["number", "Number"],
  ["category", "Category"],
];

const entries = (labels) => Object.fromEntries(Object.keys(labels).map((key) => [key, entry()]));

const takeNumbers = (take, fields, ...place) =>
  Object.fromEntries(
    Object.entries(fields).map(([key, field]) => [key, take(field, number, ...place, key)]),
  );

function causeNames(typed) {
  const names = lines(typed);
  if (names?.length === 1) throw new Unreadable("Give two or more causes, or none.");
  return names;
}

const newCovariate = () => ({
  name: entry(),
  kind: entry("number"),
  levels: entry("", "level"),
  edges: entry("", "range limit"),
  missing: entry(),
  limits: entries(LIMITS),
});

// Only the fields on screen are read, here and in `draft`.
function readCovariate(take, covariate, index, isTable) {
  const own = (key, parse) => ({
    [key]: take(covariate[key], required(parse), "covariates", index, key),
  });
  const isCategory = covariate.kind.get() === "category";
  return {
    ...own("name", text),
    ...(isCategory && own("levels", lines)),
    ...(!isCategory && isTable && own("edges", numbers)),
    ...(!isCategory && !isTable && takeNumbers(take, covariate.limits, "covariates", index)),
    missing: isTable && covariate.missing.get() === "true",
  };
}

function covariateRow({ name, kind, levels, edges, missing, limits }, isTable, remove) {
  const isCategory = () => kind.get() === "category";
  const limit = (key) => input(LIMITS[key], limits[key], { placeholder: "Optional" });
  return el(
    "div.row",
    { role: "group", "aria-label": "Covariate" },
    el(
      "div.heading",
      el("h3", "Covariate"),
      button("×", remove, { "aria-label": "Remove covariate" }),
    ),
    el("div.fields", input("Covariate name", name), choice("Kind", kind, KINDS)),
    when(
      isCategory,
      input("Levels", levels, { rows: 3, hint: "One on each line. The first is the reference." }),
    ),
    when(() => !isCategory() && !isTable(), el("div.fields", Object.keys(LIMITS).map(limit))),
    when(
      () => !isCategory() && isTable(),
      input("Cut at", edges, {
        hint: "Include both extremes: 18, 50, 70, 110 gives three ranges, and refuses values outside them.",
      }),
    ),
    when(isTable, toggle("Allow missing values", missing)),
  );
}

const createDraftState = () => ({
  name: entry(),
  alpha: entry("1"),
  unit: entry("days"),
  mechanism: entry(MECHANISMS[0].key),
  intervals: entry("", "interval"),
  causes: entry("", "cause"),
  lateEntry: entry(),
  settings: entries(SETTINGS),
  scenario: { sites: entry("3"), updates: entry("0") },
  covariates: cell([]),
  trustees: cell([createTrusteeFields()]),
  preview: cell(null),
});

function draft(state) {
  const { name, alpha, unit, mechanism, intervals, causes, lateEntry, settings } = state;
  const { covariates, trustees, scenario, preview } = state;
  const getMechanism = () => MECHANISMS.find(({ key }) => key === mechanism.get());
  const isTable = () => Boolean(getMechanism().isTable);
  const hasTrustees = () => getMechanism().hasTrustees;
  const isApplicable = (key) => !{ time_step: isTable(), min_release: hasTrustees() }[key];
  const getApplicableSettings = () =>
    Object.fromEntries(Object.entries(settings).filter(([key]) => isApplicable(key)));

  const read = (take) => ({
    name: take(name, required(resourceName), "name"),
    alpha: take(alpha, required(number), "alpha"),
    time_unit: unit.get(),
    mechanism: mechanism.get(),
    ...(isTable() && { intervals: take(intervals, required(numbers), "intervals") }),
    causes: take(causes, causeNames, "causes"),
    late_entry: !isTable() && lateEntry.get() === "true",
    covariates: covariates.get().map((one, i) => readCovariate(take, one, i, isTable())),
    ...(hasTrustees() && { trustees: readTrustees(take, trustees.get()) }),
    ...takeNumbers(take, getApplicableSettings()),
    urlParameters: {
      sites: take(scenario.sites, required(number), "sites"),
      updates: take(scenario.updates, required(number), "updates"),
    },
  });

  async function send({ urlParameters, ...body }) {
    const path = `previews?${new URLSearchParams(urlParameters)}`;
    const previous = preview.get();
    // If Create's response was lost, a second preview would report the name as taken.
    if (path !== previous?.path || JSON.stringify(body) !== JSON.stringify(previous.body))
      preview.set({ path, body, ...(await call("POST", path, { body })) });
    address.go(address.link({ step: "review" }));
  }

  function remove(covariate) {
    covariates.set(covariates.get().filter((one) => one !== covariate));
    adder.focus();
  }

  const rows = live(
    covariates.get,
    (all) => all.map((one) => covariateRow(one, isTable, () => remove(one))),
    el("div.rows"),
  );
  const adder = button("Add a covariate", () => {
    covariates.set([...covariates.get(), newCovariate()]);
    rows.lastChild.querySelector("input").focus();
  });
  const optional = (key) => input(SETTINGS[key], settings[key], { placeholder: "Default" });
  return form(
    { action: "Review", read, send, words: WORDS },
    el(
      "div.fields",
      input("Study name", name, { "data-first": true, hint: "Letters, digits and _ . -" }),
      input(WORDS.alpha, alpha, { hint: "Smaller is more private, and needs more patients." }),
      choice("Time unit", unit, timeUnits),
    ),
    choice(
      "Hospitals send",
      mechanism,
      MECHANISMS.map(({ key, label }) => [key, label]),
      "Records suit many or continuous covariates. A table suits a few categories at a few" +
        " large sites, and pooled a few categories at many sites.",
    ),
    when(hasTrustees, createTrusteesField(trustees)),
    when(
      isTable,
      input("Intervals end at", intervals, {
        hint: "In the time unit, such as 0.5, 1, 2, 3, 5. The first interval starts at 0.",
      }),
    ),
    when(
      () => !isTable(),
      toggle("Patients enter late, as in a registry or on the age scale", lateEntry),
    ),
    input("Competing causes", causes, {
      rows: 2,
      hint: "One on each line. Leave it empty for a single kind of event.",
    }),
    rows,
    adder,
    el(
      "div.fields",
      input(SCENARIO.sites, scenario.sites, { hint: "Only for the review’s comparison." }),
      input(SCENARIO.updates, scenario.updates, { hint: "Each spends α again." }),
    ),
    folded(
      "More settings",
      el(
        "div.fields",
        Object.keys(settings).map((key) => when(() => isApplicable(key), optional(key))),
      ),
    ),
  );
}

// The focus goes to the heading, so no second press of Enter can create the study.
function review({ body, definition: understood, notes, comparison }, { change, drafts }, back) {
  const { action, status } = actions();
  async function create() {
    await createStudy({ body, definition: understood }, change);
    drafts.delete("study");
    address.go(freshLink({ study: body.name, view: "manage" }));
  }

  const heading = el("h3", { tabindex: -1 }, "Check the definition");
  queueMicrotask(() => heading.focus());
  return el(
    "section",
    { "aria-label": "Review" },
    heading,
    definition(understood),
    el("h3", "What it costs"),
    notes.map((sentence) => el("p", formatInlineCode(sentence))),
    el("h3", "The three kinds of study"),
    comparison.map((sentence) => el("p", formatInlineCode(sentence))),
    status,
    el(
      "div.buttons",
      button("Back to the form", back),
      action("Create study", create, { class: "primary" }),
    ),
  );
}

export function newStudyView(context) {
  const { drafts } = context;
  if (!drafts.has("study")) drafts.set("study", createDraftState());
  const state = drafts.get("study");
  const getPreview = () => address.get("step") === "review" && state.preview.get();
  const fields = when(() => !getPreview(), draft(state));
  function back() {
    address.set({ step: null });
    fields.querySelector("input").focus();
  }
  return el(
    "section.card.narrow",
    el("h2", "New study"),
    note("The definition lists all that hospitals may send, and it can never be changed."),
    fields,
    live(getPreview, (shown) => review(shown, context, back)),
  );
}
