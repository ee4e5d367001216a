// The patients for whom a model predicts. Each starts with the median or the commonest level.

import { address } from "../address.js";
import { described } from "../cohort.js";
import { el, live } from "../dom.js";
import { covariateName } from "../format.js";
import { number, problemOf, required } from "../parse.js";
import { button } from "../widgets.js";
import { choice, input, named } from "./fields.js";
import { typicalValue } from "./sliders.js";

const MOST_PATIENTS = 8;

const patientCount = () =>
  Math.min(Math.max(parseInt(address.get("patients")) || 1, 1), MOST_PATIENTS);
const ordinals = () => Array.from({ length: patientCount() }, (_, i) => i + 1);

function usual(summary, name) {
  const { percentiles, levels } = described(summary, name) ?? { levels: summary.sites };
  if (!levels) return percentiles ? String(typicalValue(percentiles)) : "";
  const selected = address.all(`where.${name}`);
  return (selected.length ? selected : Object.keys(levels)).reduce((best, level) =>
    levels[level] > levels[best] ? level : best,
  );
}

function valueOf({ summary }, patient, { name, levels }) {
  const key = `patient${patient}.${name}`;
  const get = () => address.get(key) ?? usual(summary(), name);
  const read = () => (levels ? get() : required(number)(get()));
  return { ...address.cell(key), get, read, problem: () => problemOf(read) };
}

/** A query's `predict`. */
export const patients = (context, covariates) =>
  ordinals().map((patient) =>
    Object.fromEntries(covariates.map((one) => [one.name, valueOf(context, patient, one).read()])),
  );

export function patientFields(context, inModel) {
  function field(patient, covariate) {
    const [label, value] = [covariateName(covariate.name), valueOf(context, patient, covariate)];
    return covariate.levels ? choice(label, value, named(covariate.levels)) : input(label, value);
  }
  const row = (patient, covariates) =>
    el(
      "div.row",
      { role: "group", "aria-label": `Patient ${patient}` },
      el("h3", `Patient ${patient}`),
      covariates.map((covariate) => field(patient, covariate)),
    );
  const resize = (text, by, hidden) =>
    button(text, () => address.set({ patients: patientCount() + by }), { hidden });
  return el(
    "div.rows",
    live(
      () => [ordinals(), inModel()],
      ([all, covariates]) => all.map((patient) => row(patient, covariates)),
    ),
    el(
      "div.buttons",
      resize("Add a patient", 1, () => patientCount() === MOST_PATIENTS),
      resize("Remove the last", -1, () => patientCount() === 1),
    ),
  );
}
