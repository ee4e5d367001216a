// The command with which a hospital submits. The page itself never takes a patient file.

import { input } from "../controls/fields.js";
import { entry } from "../controls/form.js";
import { el } from "../dom.js";
import { commandLines } from "../shells.js";
import { note } from "../widgets.js";
import { ROUND_ARGUMENTS_NOTE, createRoundArguments } from "./round-arguments.js";

/** The fields that a study needs, each with its default and the arguments for a value. */
function partsOf({ late_entry: lateEntry, causes }) {
  const option = (flag) => (value) => [flag, value];
  const codes = (causes ?? []).map((cause, i) => [
    `Code for ${cause}`,
    String(i + 1),
    (code) => ["--cause", `${cause}=${code}`],
  ]);
  return [
    ["Id column", "id", option("--id")],
    ["Time column", "time", option("--time")],
    ["Status column", "event", option("--event")],
    ...(lateEntry ? [["Entry column", "entry", option("--entry")]] : []),
    ...(causes ? codes : [["Code for an event", "1", option("--event-value")]]),
    ["Code for censored", "0", option("--censored-value")],
  ];
}

/** Without a `token`, the hospital is told to set its own. */
export function submitLine(study, token, getRounds = () => []) {
  const file = ["File name", "patients.csv", (name) => [name, "--study", study.name]];
  const parts = [file, ...partsOf(study)].map(([label, placeholder, words]) => {
    const typed = entry();
    return {
      field: input(label, typed, { placeholder }),
      words: () => words(typed.get().trim() || placeholder),
    };
  });
  const { rounds: hasRounds, release_updates: hasUpdates } = study.capabilities;
  if (hasRounds) parts.push(createRoundArguments(getRounds));
  const words = () => ["submit", ...parts.flatMap((part) => part.words())];
  const covariates = study.covariates.map(({ name }) => name).join(", ");
  return [
    el(
      "div.fields",
      parts.map(({ field }) => field),
    ),
    commandLines("Submit command", words, token),
    note(
      !token && "Set PRIVSURV_TOKEN to the hospital’s token first. ",
      `Times are in ${study.time_unit}. `,
      covariates && `The file also needs these columns: ${covariates}. `,
      "Add --dry-run to check a file and send nothing.",
      hasUpdates &&
        (hasRounds
          ? " Add --update if the round replaces one that has your patients."
          : " Add --update to replace your tables with a later data cut."),
      hasRounds && ROUND_ARGUMENTS_NOTE,
    ),
  ];
}
