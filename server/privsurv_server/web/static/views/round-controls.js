// The admin's controls that create, close and withdraw rounds.

import { studyPath } from "../api.js";
import { checklist, group, input, named } from "../controls/fields.js";
import { entry, form } from "../controls/form.js";
import { el, live } from "../dom.js";
import { cell } from "../live.js";
import { Unreadable, number, required, resourceName, text } from "../parse.js";
import { actions, card, note } from "../widgets.js";
import { formatNames, formatSiteCount } from "./round-state.js";

/** @import { Round } from "./round-state.js" */
/** @import { RoundsContext } from "./rounds.js" */

const LABELS = { alpha: "Privacy level α", cutoff: "Follow-up ends on", replaces: "Replaces" };

/** @param {string} typed */
function parseDate(typed) {
  const value = text(typed);
  if (value === undefined || new Date(value).toJSON()?.slice(0, 10) === value) return value;
  throw new Unreadable("Use a calendar date in the form YYYY-MM-DD, such as 2026-12-31.");
}

/**
 * Returns what closing `round` now would lose, or "" if nothing.
 *
 * @param {Round} round
 * @param {Round[]} rounds
 */
function describeAbsentSites({ sites, replaces }, rounds) {
  if (!sites.length) return "No site has uploaded, so it will have no result.";
  const earlier = rounds.flatMap((round) => (replaces.includes(round.name) ? round.sites : []));
  const absent = [...new Set(earlier).difference(new Set(sites))];
  if (!absent.length) return "";
  return (
    `It replaces ${formatNames(replaces)} without an upload from ${formatNames(absent)},` +
    " whose patients will leave the results."
  );
}

/**
 * @param {RoundsContext} context
 * @param {Round} round
 * @param {Round[]} rounds
 */
export function createRoundButtons({ study, change }, round, rounds) {
  const { action, status } = actions();
  const path = studyPath(study, "rounds", round.name);
  const absence = describeAbsentSites(round, rounds);
  const closeRound = () => change("POST", `${path}/close?allow_absent=${Boolean(absence)}`);
  const buttons = [
    round.state === "open" &&
      action("Close round", closeRound, {
        "aria-label": `Close round ${round.name}`,
        confirmation:
          `Close round ${round.name} with ${formatSiteCount(round.sites)}?` +
          ` It cannot be reopened. ${absence}`,
      }),
    ["open", "closed", "complete"].includes(round.state) &&
      action("Withdraw round", () => change("DELETE", path), {
        "aria-label": `Withdraw round ${round.name}`,
        confirmation:
          `Withdraw round ${round.name}? All its data are deleted permanently,` +
          " and its α stays spent.",
      }),
  ];
  return [el("div.buttons", buttons), status];
}

/**
 * @param {RoundsContext} context
 * @param {() => Round[]} getRounds
 */
export function createNewRoundCard({ study, change }, getRounds) {
  const [name, alpha, cutoff, replaces] = [entry(), entry(), entry(), cell([])];
  const listCompleteRounds = () =>
    getRounds().flatMap((round) => (round.state === "complete" ? round.name : []));

  /** @param {(field: object, parse: Function, ...location: string[]) => unknown} take */
  const read = (take) => ({
    name: take(name, required(resourceName), "name"),
    alpha: take(alpha, number, "alpha"),
    cutoff: take(cutoff, parseDate, "cutoff"),
    replaces: listCompleteRounds().filter((roundName) => replaces.get().includes(roundName)),
  });

  /** @param {object} body */
  async function send(body) {
    await change("POST", studyPath(study, "rounds"), { body });
    for (const field of [name, alpha, cutoff]) field.set("");
    replaces.set([]);
  }

  /** @param {string[]} names */
  const createReplacesField = (names) =>
    names.length > 0 &&
    group(
      LABELS.replaces,
      checklist(replaces, named(names)),
      note("For a later data cut. Sites submit with --update, and spend α again."),
    );
  const fields = el(
    "div.fields",
    input("Round name", name),
    input(LABELS.alpha, alpha, /** @type {object} */ ({ placeholder: study.alpha })),
    input(LABELS.cutoff, cutoff, /** @type {object} */ ({ hint: "Optional. As YYYY-MM-DD." })),
  );
  return card(
    "New round",
    form(
      { action: "Create round", read, send, words: LABELS },
      fields,
      live(listCompleteRounds, createReplacesField),
    ),
  );
}
