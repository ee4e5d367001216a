// A pooled study's rounds and uploads, as each role sees them.

import { studyPath } from "../api.js";
import { el, live } from "../dom.js";
import { date } from "../format.js";
import { commandLines } from "../shells.js";
import { actions, awaited, card, listing, note } from "../widgets.js";
import { definition } from "./definition.js";
import { closedNotice } from "./releases.js";
import { createNewRoundCard, createRoundButtons } from "./round-controls.js";
import { createRoundPanel } from "./round-state.js";

/** @import { Request } from "../request.js" */
/** @import { Round } from "./round-state.js" */

/**
 * @typedef {object} RoundsContext
 * @property {{ name: string, alpha: number }} study
 * @property {string} role
 * @property {string} tokenName
 * @property {() => { closed: boolean }} standing Returns the study's last polled state.
 * @property {(path: string) => Request} list Polls a path.
 * @property {(method: string, path: string, options?: object) => Promise<unknown>} change
 */

/**
 * @typedef {object} Upload
 * @property {string} id
 * @property {string} round
 * @property {string} site
 * @property {"active" | "replaced" | "withdrawn"} state
 * @property {string} created_at
 */

/**
 * Polls the rounds. `getRounds` returns them oldest first.
 *
 * @param {RoundsContext} context
 */
export function pollRounds({ study, list }) {
  const request = list(studyPath(study, "rounds"));
  /** @type {() => Round[]} */
  const getRounds = () => request.value ?? [];
  return { request, getRounds };
}

/**
 * @param {RoundsContext} context
 * @param {ReturnType<typeof pollRounds>} polledRounds
 */
export function createRoundsCard(context, { request, getRounds }) {
  const isAdmin = context.role === "admin";
  /** @param {Round[]} rounds */
  const createPanels = (rounds) =>
    rounds.length
      ? rounds
          .map((one) => createRoundPanel(one, isAdmin && createRoundButtons(context, one, rounds)))
          .toReversed()
      : note("None yet. Sites can submit once the admin has created a round.");
  return card(
    "Rounds",
    awaited(request, () => live(getRounds, createPanels)),
  );
}

/**
 * Lists each site's latest upload to each round.
 *
 * @param {RoundsContext} context
 * @param {() => Round[]} getRounds
 */
export function createUploadsCard({ study, role, list, change }, getRounds) {
  const { action, status } = actions();

  /** @param {Upload} upload */
  function isWithdrawable(upload) {
    const round = getRounds().find(({ name }) => name === upload.round);
    const isPending = round?.state === "open" || round?.state === "closed";
    return role === "admin" && upload.state === "active" && isPending && !round.has_manifest;
  }

  /** @param {Upload} upload */
  const createWithdrawButton = ({ id, site, round }) =>
    action("Withdraw", () => change("DELETE", studyPath(study, "uploads", id)), {
      "aria-label": `Withdraw the upload of ${site} to ${round}`,
      confirmation: `Withdraw the upload of ${site} to round ${round}? Its α stays spent.`,
    });

  /** @param {{ uploads: Upload[] }} response */
  const createRows = ({ uploads }) =>
    uploads
      .filter(({ state }) => state !== "replaced")
      .toReversed()
      .map((upload) => [
        upload.site,
        upload.round,
        date(upload.created_at),
        upload.state === "active" ? "Received" : "Withdrawn",
        live(() => isWithdrawable(upload) && upload, createWithdrawButton),
      ]);
  const request = list(studyPath(study, "uploads"));
  const header = ["Site", "Round", "Date", "Status", ""];
  return card("Uploads", listing("Uploads", request, header, createRows), status);
}

/**
 * @param {RoundsContext} context
 * @param {() => Round[]} getRounds
 */
function createTrusteeCard({ study, tokenName }, getRounds) {
  const listPendingRounds = () =>
    getRounds()
      .filter((round) => round.state === "closed" && round.pending_trustees.includes(tokenName))
      .map(({ name }) => name);
  const words = ["trustee", "aggregate", "--study", study.name];
  /** @param {string[]} names */
  const createCommands = (names) =>
    names.length
      ? names.map((name) => [
          el("p", el("strong", `Round ${name} is waiting for your share.`)),
          commandLines("Trustee command", () => [...words, "--round", name]),
        ])
      : [
          el("p", "No round is waiting for you. When the admin closes one, run:"),
          commandLines("Trustee command", () => words),
        ];
  return card(
    "Add the noise from your own machine",
    live(listPendingRounds, createCommands),
    note(
      "Run it where your key is, with PRIVSURV_TOKEN set to this token. Running it again resends",
      " the same share. To test the uploads first, run ",
      el("code", "privsurv trustee check"),
      " with the same options.",
    ),
  );
}

/** @param {RoundsContext} context */
export function createRoundsView(context) {
  const { study, role } = context;
  const rounds = pollRounds(context);
  const { getRounds } = rounds;
  return el(
    "div.stack",
    closedNotice(context),
    role === "trustee" && createTrusteeCard(context, getRounds),
    createRoundsCard(context, rounds),
    role === "admin" && [
      createNewRoundCard(context, getRounds),
      createUploadsCard(context, getRounds),
    ],
    role === "trustee" && card("Definition", definition(study)),
  );
}
