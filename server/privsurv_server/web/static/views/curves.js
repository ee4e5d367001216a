// Survival, incidence, cumulative hazard or differences, by group and at values of covariates.

import { address } from "../address.js";
import { charts } from "../charts/chart.js";
import { getPercentiles } from "../cohort.js";
import { toggle, when } from "../controls/fields.js";
import { filters, where } from "../controls/filters.js";
import { createGroupingControls } from "../controls/grouping.js";
import { picker } from "../controls/picker.js";
import { labelFor } from "../controls/refusals.js";
import {
  byName,
  causeSetting,
  confidenceSetting,
  given,
  hasSubdistribution,
  methodSetting,
  moreOptions,
  setting,
  startSetting,
  timeUnitSetting,
  typed,
  typedSetting,
} from "../controls/settings.js";
import { bandwidthSlider, smoothing, typicalValue, valueSlider } from "../controls/sliders.js";
import { analysis, explorer, reportCard } from "../explorer.js";
import { Unreadable, number, numbers, required } from "../parse.js";
import { note } from "../widgets.js";

const MOST_SMOOTHED = 3;
const TIMES_ON_SCREEN = 300;

const PLAIN = [
  ["", "Survival"],
  ["rising", "Cumulative incidence"],
  ["hazard", "Cumulative hazard"],
  ["difference", "Difference in survival"],
];
const WITH_CAUSES = [
  ["", "Freedom from every cause"],
  ["incidence", "Cumulative incidence"],
  ["stacked", "Stacked incidence"],
  ["hazard", "Cumulative hazard"],
  ["difference", "Difference between groups"],
];

const shows = (...kinds) => kinds.includes(address.get("show"));
const hasGroups = () => address.get("by") !== null;
const concernsOneCause = () => shows("incidence", "hazard", "difference");
const cause = () => concernsOneCause() && address.get("cause");
const concernsCauses = () => cause() || shows("incidence", "stacked");

/** The ordinary curve is always among them, for comparison. */
function dependence() {
  const assumed = !concernsCauses() && typed("dependence", numbers);
  return assumed && [...new Set([0, ...assumed])].sort((a, b) => a - b);
}

const differsFromTest = () =>
  address.names("at").length > 0 ||
  address.get("from_time") ||
  (!concernsCauses() && address.get("dependence"));

/** Whether the log-rank test is about the very curves that are drawn. */
const isTestable = () => hasGroups() && !differsFromTest() && (cause() || !concernsCauses());

function curvesQuery(study) {
  if (shows("difference") && !hasGroups())
    throw new Unreadable("A difference needs two groups. Choose them under “Split by”.");
  const names = address.names("at");
  return {
    ...given({
      at: byName(names, (name) => typed(`at.${name}`, required(number))),
      by: address.get("by"),
      where: where(),
      cause: cause() || (shows("incidence", "stacked") && study.causes),
      from_time: typed("from_time"),
      dependence: dependence(),
      ...smoothing(study, names),
      confidence: typed("confidence"),
      bands: address.get("bands") === "true",
      restricted_mean_to: typed("mean_to"),
      differences: shows("difference"),
    }),
  };
}

/** It tests what the figure shows, as the p-value on a saved one does. */
const logrankQuery = (study) =>
  hasGroups() &&
  given({
    by: address.get("by"),
    where: where(),
    cause: cause(),
    hazard: cause() && !shows("hazard") && hasSubdistribution(study) && "subdistribution",
  });

const chartOptions = () =>
  given({
    kind: shows("difference") ? "differences" : (address.get("show") ?? "survival"),
    time_unit: address.get("time_unit"),
    until: typed("until"),
  });

function pointPicker(context, curves) {
  const patients = context.filtered();
  const percentiles = (name) =>
    getPercentiles(context.study, patients().value ?? context.summary(), name);
  return picker({
    label: labelFor("at", "At a value of"),
    covariates: context.smoothable,
    chosen: () => address.names("at"),
    most: MOST_SMOOTHED,
    controls: ({ name }) => [
      valueSlider(name, () => percentiles(name)),
      bandwidthSlider(
        context.study,
        name,
        () => percentiles(name),
        () => curves.value?.answer.curves ?? [],
      ),
    ],
    add: ({ name }) =>
      address.set({ [`at.${name}`]: percentiles(name) ? typicalValue(percentiles(name)) : "" }),
    remove: ({ name }) => address.set({ [`at.${name}`]: null, [`bandwidth.${name}`]: null }),
  });
}

export function curvesView(context) {
  const { study } = context;
  const curves = analysis(context, "curves", {
    query: () => curvesQuery(study),
    options: chartOptions,
    onScreen: () => ({ max_times: TIMES_ON_SCREEN }),
  });
  const logrank = analysis(context, "logrank", { query: () => logrankQuery(study) });
  const figure = {
    element: charts(curves),
    options: () => ({
      ...curves.asked.options,
      ...given({ p_value: isTestable() && address.get("p_value") === "true" }),
    }),
  };

  const unit = study.time_unit;
  const allowsDependence = study.capabilities.dependent_censoring;
  const controls = [
    setting("show", "Show", study.causes ? WITH_CAUSES : PLAIN),
    when(concernsOneCause, causeSetting(study, "All causes")),
    createGroupingControls(context),
    pointPicker(context, curves),
    filters(context),
    moreOptions(
      timeUnitSetting(study),
      typedSetting("until", labelFor("until", "Figure ends at"), {
        place: ["query", "until"],
        hint: "In the figure’s unit.",
      }),
      startSetting(study),
      allowsDependence &&
        when(
          () => !concernsCauses(),
          typedSetting("dependence", "Dependent censoring (τ)", {
            parse: numbers,
            placeholder: "Such as -0.25, 0.25, 0.5",
            hint: "Above 0, those who dropped out were sicker.",
          }),
        ),
      typedSetting("mean_to", `Restricted mean up to (${unit})`, { place: ["restricted_mean_to"] }),
      when(() => address.names("at").length, methodSetting(study)),
      confidenceSetting(),
      toggle(labelFor("bands", "Simultaneous band"), address.cell("bands")),
      when(isTestable, toggle("The test’s p-value on saved figures", address.cell("p_value"))),
    ),
  ];
  const scope = when(
    () => logrank.value && (differsFromTest() || curves.value?.answer.curves[0].from_time),
    note(
      "The test compares whole groups over all their follow-up. “At a value of”, “Start at” and “Dependent censoring” do not change it.",
    ),
  );
  const cards = [reportCard(context, curves, figure), reportCard(context, logrank), scope];
  return explorer(context, controls, cards);
}
