// What the controls need to know about a study's patients.

import { address, freshLink } from "./address.js";
import { studyPath } from "./api.js";
import { where } from "./controls/filters.js";
import { el, live } from "./dom.js";
import { getSourceColumn } from "./format.js";
import { hasSeveralRanges, interpolateMidpoints } from "./ranges.js";
import { Request } from "./request.js";
import { awaited, emptyState } from "./widgets.js";

/** A category has `levels`, and a number with few values has `values`. */
function covariatesOf(study, summary) {
  // An object's keys would put levels such as 3, 2, 1 in rising order.
  const defined = (name) => study.covariates.find((one) => one.name === name)?.levels ?? [];
  const sites = { name: getSourceColumn(study), levels: summary.sites };
  return [...summary.covariates, sites].map(({ name, levels, values, spread }) => ({
    name,
    levels: levels && [...new Set([...defined(name), ...Object.keys(levels)])],
    values,
    isNumber: Boolean(spread),
    edges: getEdges(study, name),
  }));
}

const createNoRoundState = (study) =>
  emptyState(
    "No complete round yet",
    el("p", "Results appear here once a round is closed and each trustee has given its share."),
    el(
      "a.button.primary",
      { href: freshLink({ study: study.name, view: "rounds" }) },
      "See the rounds",
    ),
  );

const noPatients = ({ study, role }) =>
  emptyState(
    "No patients yet",
    el("p", "Results appear here as soon as a hospital has submitted."),
    role === "admin" &&
      el(
        "a.button.primary",
        { href: freshLink({ study: study.name, view: "manage" }) },
        "Issue a hospital’s token",
      ),
  );

function withPatients(context, build) {
  const { study, standing } = context;
  /** With the revision in it, a question is asked again whenever the study's data change. */
  const question = (route, body, options = {}) => ({
    path: `${studyPath(study, route)}?${new URLSearchParams(options)}`,
    body,
    revision: standing().revision,
  });
  const whole = new Request(() => question("summary", {}));

  /** For a view that follows the filters: a getter of the request for their patients' summary. */
  function filtered(isNeeded = () => true) {
    const some = new Request(
      () => isNeeded() && where() && question("summary", { where: where() }),
    );
    return () => (some.busy || some.value || some.error ? some : whole);
  }

  return awaited(whole, (summary) =>
    live(
      () => summary() && covariatesOf(study, summary()),
      (covariates) => {
        const groupings = covariates.filter(({ levels, values }) => levels || values);
        const numbers = covariates.filter(({ isNumber }) => isNumber);
        const smoothable = covariates.filter((one) => one.isNumber || hasSeveralRanges(one));
        const lists = { covariates, groupings, numbers, smoothable };
        return build({ ...context, ...lists, question, summary, filtered });
      },
    ),
  );
}

/** Builds a view once the study has patients, and adds what is known of them to its context. */
export const withCohort = (build) => (context) =>
  live(
    () => !context.standing().paused && { any: context.standing().releases > 0 },
    ({ any }) => {
      if (any) return withPatients(context, build);
      const { study } = context;
      return study.capabilities.rounds ? createNoRoundState(study) : noPatients(context);
    },
  );

export const described = (summary, name) => summary?.covariates.find((one) => one.name === name);

export const getEdges = (study, name) => described(study, name)?.edges;

/** The 101 values, from `summary` or from the study's ranges, that a slider or a surface spans. */
export function getPercentiles(study, summary, name) {
  const edges = getEdges(study, name);
  if (edges) return interpolateMidpoints(edges, address.all(`where.${name}`));
  return described(summary, name)?.percentiles;
}

/** A number's distinct percentiles, each with no more digits than sets it apart from the next. */
export function stopsOf(percentiles) {
  const [lowest, highest] = [percentiles[0], percentiles.at(-1)];
  const rounded = percentiles.map((value, i) => {
    const gap = Math.min(value - percentiles[i - 1], percentiles[i + 1] - value);
    if (!gap) return value; // An end, or a value that many patients share.
    const unit = 10 ** Math.floor(Math.log10((percentiles[i + 1] - percentiles[i - 1]) / 2));
    const round = Number((Math.round(value / unit) * unit).toPrecision(14));
    return round < lowest || round > highest ? value : round;
  });
  return [...new Set(rounded)].sort((a, b) => a - b);
}
