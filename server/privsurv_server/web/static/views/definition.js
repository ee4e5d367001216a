// A study's definition in words, before it is saved and after.

import { el } from "../dom.js";
import { count } from "../format.js";
import { formatRanges } from "../ranges.js";
import { table } from "../widgets.js";

// Each item has its own box, so that one level with a comma cannot pass for two.
const items = (names) =>
  el(
    "ol.items",
    names.map((name) => el("li", String(name))),
  );

function allowedValues({ levels, edges, missing, min, max, step }) {
  const orMissing = missing && " Missing values have a level of their own.";
  if (levels)
    return [
      `A category with ${levels.length} ${levels.length > 1 ? "levels" : "level"}:`,
      items(levels),
      orMissing,
    ];
  if (edges) {
    const ranges = formatRanges(edges);
    return [
      `A number in ${ranges.length} ${ranges.length > 1 ? "ranges" : "range"}:`,
      items(ranges),
      `A patient with a value below ${edges[0]} or above ${edges.at(-1)} is refused`,
      orMissing ? `.${orMissing}` : ", as is one with no value.",
    ];
  }
  const limits = Object.entries({ from: min, "up to": max, "in steps of": step });
  const given = limits.filter(([, value]) => value != null);
  const range = ["A number", ...given.map(([words, value]) => `${words} ${value}`)].join(" ");
  return (min ?? max) == null ? range : `${range}. A patient outside that range is refused.`;
}

export function definition(study) {
  const { intervals, trustees, causes, covariates, time_unit: unit } = study;
  const tableContents = trustees
    ? "One masked life table in each round, and no rows. The trustees add noise to the sum"
    : "One life table with noise on its counts, and no rows";
  const facts = [
    ["Name", study.name],
    [
      "Hospitals send",
      intervals
        ? tableContents
        : "A row for each patient, with a randomized status and the rest in the clear",
    ],
    trustees && ["Trustees", items(trustees.map(({ name }) => name))],
    [
      "Privacy level",
      `α = ${study.alpha}. A ${trustees ? "round" : "site"} may go as low as ${study.min_alpha}`,
    ],
    intervals
      ? ["Time", [`In ${unit}, in intervals that end at:`, items(intervals)]]
      : ["Time", `In ${unit}, rounded up to ${study.time_step}`],
    study.late_entry && ["Late entry", "Each patient’s entry time is sent in the clear"],
    causes && ["Causes", items(causes)],
    !trustees && ["Smallest release", `${count(study.min_release)} patients`],
    ["A curve ends", `Where fewer than ${count(study.min_at_risk)} are at risk`],
    !covariates.length && ["Covariates", "None"],
  ];
  const rows = covariates.map((covariate) => [covariate.name, allowedValues(covariate)]);
  return [
    el(
      "dl.facts",
      facts.filter(Boolean).map(([name, value]) => [el("dt", name), el("dd", value)]),
    ),
    rows.length > 0 && table("Covariates", ["Covariate", "Values"], rows, 2),
  ];
}
