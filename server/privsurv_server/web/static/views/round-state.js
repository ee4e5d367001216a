// A pooled study's round in words: its definition, its state and whom it is waiting for.

import { el } from "../dom.js";
import { count } from "../format.js";
import { folded, note } from "../widgets.js";

/**
 * The API's `RoundInfo`.
 *
 * @typedef {object} Round
 * @property {string} name
 * @property {number} alpha
 * @property {string | null} cutoff
 * @property {string[]} replaces
 * @property {"open" | "closed" | "complete" | "failed" | "replaced" | "withdrawn"} state
 * @property {string[]} sites
 * @property {string[]} pending_sites
 * @property {string[]} pending_trustees
 * @property {{ site: string }[]} missing_uploads
 * @property {boolean} has_manifest
 * @property {number | null} records
 * @property {string | null} failure
 */

const MAX_INLINE_NAMES = 8;
const listFormat = new Intl.ListFormat("en-GB");

/**
 * Returns such as "a, b and 12 more".
 *
 * @param {string[]} names
 */
export function formatNames(names) {
  const omittedCount = names.length - MAX_INLINE_NAMES;
  return listFormat.format(
    omittedCount > 1 ? [...names.slice(0, MAX_INLINE_NAMES), `${count(omittedCount)} more`] : names,
  );
}

/** @param {string[]} sites */
export const formatSiteCount = ({ length }) => `${count(length)} site${length === 1 ? "" : "s"}`;

/** @type {Record<Round["state"], (round: Round) => string>} */
const STATE_DESCRIPTIONS = {
  open: ({ pending_sites: pending }) =>
    pending.length
      ? `Waiting for uploads from ${formatNames(pending)}. The admin may close it without them.`
      : "Open to uploads, and waiting for the admin to close it.",
  closed: ({ pending_trustees: pending, missing_uploads: missing }) =>
    [
      pending.length && `Waiting for a share from ${formatNames(pending)}.`,
      missing.length &&
        `Waiting for ${formatNames(missing.map(({ site }) => site))} to submit again:` +
          " a restore lost the upload.",
    ]
      .filter(Boolean)
      .join(" "),
  complete: ({ records }) =>
    records === null ? "In use." : `In use, with about ${count(records)} patients.`,
  failed: ({ failure }) => failure ?? "",
  replaced: () => "A later round is in use instead.",
  withdrawn: () => "Its data are deleted, and its α stays spent.",
};

/**
 * @param {string} label
 * @param {string[]} sites
 */
const createSiteList = (label, sites) =>
  sites.length > MAX_INLINE_NAMES + 1 && folded(label, note(sites.join(", ")));

/**
 * @param {Round} round
 * @param {unknown} controls The reader's actions on this round, if any.
 */
export function createRoundPanel(round, controls) {
  const { name, alpha, cutoff, replaces, state, sites } = round;
  const facts = [
    `α = ${alpha}.`,
    cutoff && `Follow-up ends on ${cutoff}.`,
    replaces.length && `Replaces ${formatNames(replaces)}.`,
    sites.length && `Uploads from ${formatSiteCount(sites)}: ${formatNames(sites)}.`,
  ];
  return el(
    "div.round",
    { role: "group", "aria-label": `Round ${name}`, tabindex: -1 },
    el("div.heading", el("h3", name), el(`span.state.${state}`, state)),
    el("p", STATE_DESCRIPTIONS[state](round)),
    note(facts.filter(Boolean).join(" ")),
    createSiteList("All sites with an upload", sites),
    createSiteList("All sites without an upload", round.pending_sites),
    controls,
  );
}
