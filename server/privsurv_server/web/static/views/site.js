// What a hospital's token is for.

import { studyPath } from "../api.js";
import { el } from "../dom.js";
import { card } from "../widgets.js";
import { definition } from "./definition.js";
import { closedNotice, releasesCard } from "./releases.js";
import { createRoundsCard, createUploadsCard, pollRounds } from "./rounds.js";
import { submitLine } from "./submit-line.js";

export function siteView(context) {
  const { study, list } = context;
  const rounds = study.capabilities.rounds && pollRounds(context);
  return el(
    "div.stack",
    closedNotice(context),
    card(
      "Submit from your own machine",
      el(
        "p",
        "This is a hospital’s token. It submits patients with the privsurv command, which",
        ` ${rounds ? "masks the table" : "adds the noise"} before anything is sent.`,
        " This page never takes a patient file.",
        " To see results, ask the study’s admin for an analyst’s token.",
      ),
      submitLine(study, undefined, rounds?.getRounds),
    ),
    rounds
      ? [createRoundsCard(context, rounds), createUploadsCard(context, rounds.getRounds)]
      : releasesCard(context, list(studyPath(study, "releases"))),
    card("Definition", definition(study)),
  );
}
