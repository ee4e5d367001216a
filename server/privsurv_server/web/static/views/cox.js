// Cox regression: hazard ratios and their checks, subgroups, and curves from the model.

import { address } from "../address.js";
import { described } from "../cohort.js";
import { checklist, choice, group, input, toggle, when } from "../controls/fields.js";
import { filters, where } from "../controls/filters.js";
import { patientFields, patients } from "../controls/patients.js";
import { labelFor } from "../controls/refusals.js";
import {
  causeSetting,
  confidenceSetting,
  given,
  hasSubdistribution,
  moreOptions,
  setting,
  startSetting,
  timeUnitSetting,
  typed,
  typedSetting,
} from "../controls/settings.js";
import { el, live } from "../dom.js";
import { analysis, explorer, reportCard, serverFigure } from "../explorer.js";
import { asOptions, getSourceColumn } from "../format.js";
import { numbers, text } from "../parse.js";
import { WAITING } from "../request.js";
import { emptyState } from "../widgets.js";

const CHOSEN_AT_FIRST = 5;
const EXTRAS = [
  ["", "Hazard ratios"],
  ["subgroups", "An effect in subgroups"],
  ["predict", "Curves for given patients"],
  ["standardize", "Standardized curves"],
];
const HAZARDS = [
  ["", "Cause-specific"],
  ["subdistribution", "Subdistribution (Fine and Gray)"],
];

const wants = (...extras) => extras.includes(address.get("extra"));
const formula = () => typed("formula", text);

/** The formula's box is tall only so that a long one can be read. */
function takeOnEnter(event) {
  if (event.key !== "Enter") return;
  event.preventDefault();
  address.cell("formula").set(event.target.value);
}

/** The server refuses a constant, such as a category that a filter holds at one level. */
function varies(summary, { name }) {
  const { levels, spread } = described(summary, name) ?? {};
  if (!levels) return spread && spread.min < spread.max;
  const kept = address.all(`where.${name}`);
  return (kept.length ? kept : Object.keys(levels)).filter((level) => levels[level]).length > 1;
}

/** The ticked covariates. In the address, an empty value tells "none" from "not yet chosen". */
const ticked = ({ study, covariates, summary }) => ({
  get: () =>
    address.get("covariate") === null
      ? covariates
          .filter((one) => one.name !== getSourceColumn(study) && varies(summary(), one))
          .slice(0, CHOSEN_AT_FIRST)
          .map(({ name }) => name)
      : address.all("covariate").filter(Boolean),
  set: (names) => address.set({ covariate: names.length ? names : "" }),
});

/** Whether the formula has this name as a whole word. It only decides which fields are offered. */
function isInFormula(name) {
  const pieces = formula().split(name);
  return pieces.some((after, i) => i && !/[\w.]$/.test(pieces[i - 1]) && !/^[\w.]/.test(after));
}

function subgroups() {
  const effect = address.get("effect");
  const own = address.get("subgroup_terms")?.split("\n").map(text).filter(Boolean) ?? [];
  return { effect, by: [...address.all("subgroup").filter((name) => name !== effect), ...own] };
}

/** What the reader has yet to choose. */
function prompt(chosen) {
  if (wants("subgroups"))
    return !(subgroups().effect && subgroups().by.length) && "Choose an effect and its subgroups.";
  if (!formula() && !chosen.length) return "Tick at least one covariate, or type a formula.";
  return wants("standardize") && !address.get("standardize") && "Choose the groups to compare.";
}

/** The tables and the figure share one unit, and only while its control is shown. */
const getUnitOption = () =>
  given({ time_unit: wants("predict", "standardize") && address.get("time_unit") });

function figureChoice(fit) {
  const figures = () => fit.value?.report.figures ?? [];
  const shown = () => figures().find(({ kind }) => kind === address.get("figure")) ?? figures()[0];
  const cell = { ...address.cell("figure"), get: () => shown()?.kind };
  return {
    control: live(
      () => figures().length > 1 && figures().map(({ kind, title }) => [kind, title]),
      (options) => choice("Figure", cell, options),
    ),
    options: () => given({ kind: shown()?.kind, ...getUnitOption() }),
  };
}

export function coxView(context) {
  const { study, covariates, groupings } = context;
  const hasRecords = study.capabilities.patient_records;
  const chosen = ticked(context);
  const inModel = () =>
    covariates.filter(({ name }) => (formula() ? isInFormula(name) : chosen.get().includes(name)));

  const filtered = context.filtered(() => wants("predict"));
  const defaults = { summary: () => filtered().value ?? context.summary() };

  const query = () =>
    !prompt(chosen.get()) &&
    given({
      formula: formula(),
      covariates: !formula() && chosen.get(),
      where: where(),
      cause: address.get("cause"),
      hazard: address.get("cause") && address.get("hazard"),
      subgroups: wants("subgroups") && subgroups(),
      predict: wants("predict") && patients(defaults, inModel()),
      standardize: wants("standardize") && address.get("standardize"),
      times: wants("predict", "standardize") && typed("times", numbers),
      from_time: hasRecords && typed("from_time"),
      split_at: typed("split_at", numbers),
      concordance: address.get("concordance") === "true",
      weighting: address.get("weighting"),
      confidence: typed("confidence"),
    });
  const fit = analysis(context, "cox", {
    query: () => (wants("predict") && filtered().busy ? WAITING : query()),
    options: getUnitOption,
  });
  const figure = figureChoice(fit);

  const unit = study.time_unit;
  const unchosen = ["", "Choose…"];
  const controls = [
    when(() => !formula(), group("Covariates", checklist(chosen, asOptions(covariates)))),
    typedSetting("formula", "Formula", {
      parse: text,
      rows: 3,
      onkeydown: takeOnEnter,
      placeholder: "Or type one",
      hint: hasRecords
        ? "As in R: arm * sex + ns(age, df = 3) + log(dose) + strata(_site)"
        : `As in R: arm * sex + midpoint(age) + strata(${getSourceColumn(study)})`,
    }),
    causeSetting(study, "Any cause"),
    hasSubdistribution(study) &&
      when(() => address.get("cause"), setting("hazard", "Hazard", HAZARDS)),
    setting("extra", "Estimate", EXTRAS),
    when(
      () => wants("subgroups"),
      setting("effect", "Effect of", [unchosen, ...asOptions(covariates)]),
      group(
        labelFor("subgroups", "Subgroups"),
        checklist(address.list("subgroup"), asOptions(groupings)),
      ),
      context.numbers.length > 0 &&
        input("Subgroups of a number", address.cell("subgroup_terms"), {
          rows: 2,
          hint: "One on each line, such as I(age >= 65).",
        }),
    ),
    when(() => wants("predict"), patientFields(defaults, inModel)),
    when(
      () => wants("standardize"),
      setting("standardize", "Compare", [unchosen, ...asOptions(groupings)]),
    ),
    when(
      () => wants("predict", "standardize"),
      typedSetting("times", `At times (${unit})`, { parse: numbers, placeholder: "All" }),
      timeUnitSetting(study),
    ),
    figure.control,
    filters(context),
    moreOptions(
      typedSetting("split_at", `Split time at (${unit})`, {
        parse: numbers,
        hint: `Each period gets its own ratios.${study.intervals ? " Use ends of intervals." : ""}`,
      }),
      toggle("Concordance", address.cell("concordance")),
      study.capabilities.efficient_weighting &&
        setting("weighting", "Weighting", [
          ["", "None"],
          ["efficient", "Efficient"],
        ]),
      hasRecords && startSetting(study),
      confidenceSetting(),
    ),
  ];
  return explorer(
    context,
    controls,
    live(
      () => prompt(chosen.get()),
      (message) => emptyState("No model yet", el("p", message)),
    ),
    reportCard(context, fit, serverFigure(fit, figure.options)),
  );
}
