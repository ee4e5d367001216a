// What a pooled study adds to the submit command.

import { choice, named } from "../controls/fields.js";
import { entry } from "../controls/form.js";
import { live } from "../dom.js";

/** @import { Round } from "./round-state.js" */

export const ROUND_ARGUMENTS_NOTE =
  " Replace FINGERPRINT with one that you have directly from a trustee, never from this server." +
  " Until the round closes, a corrected file costs no further α.";

/**
 * Returns a menu of the open rounds, and the arguments for the selected one.
 *
 * @param {() => Round[]} getRounds
 */
export function createRoundArguments(getRounds) {
  const selection = entry();
  const listOpenRounds = () => getRounds().filter(({ state }) => state === "open");
  const getSelectedRound = () =>
    listOpenRounds().find(({ name }) => name === selection.get()) ?? listOpenRounds().at(-1);
  const selectedName = { ...selection, get: () => getSelectedRound()?.name };
  return {
    field: live(
      () => listOpenRounds().map(({ name }) => name),
      (/** @type {string[]} */ names) =>
        names.length > 1 && choice("Round", selectedName, named(names)),
    ),
    words() {
      const round = getSelectedRound();
      return [...(round ? ["--round", round.name] : []), "--trustee", "FINGERPRINT"];
    },
  };
}
