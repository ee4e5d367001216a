// The admin's view of one study.

import { address } from "../address.js";
import { call, studyPath } from "../api.js";
import { when } from "../controls/fields.js";
import { el, live } from "../dom.js";
import { date } from "../format.js";
import { cell } from "../live.js";
import { actions, card, folded, listing, save } from "../widgets.js";
import { definition } from "./definition.js";
import { releasesCard } from "./releases.js";
import { submitLine } from "./submit-line.js";
import { tokensCard } from "./tokens.js";

function standingCard({ study, standing, change }, releases) {
  const { action, status } = actions();
  const isClosed = () => standing().closed;

  async function exportAll() {
    const file = await call("GET", studyPath(study, "export"), { accept: "text/csv" });
    save(file, `${study.name}-export.csv`);
  }

  async function remove() {
    await change("DELETE", studyPath(study));
    address.go("#");
  }

  const switcher = action("", () =>
    change("POST", studyPath(study, isClosed() ? "reopen" : "close")),
  );
  return card(
    study.name,
    live(
      () =>
        `${standing().paused ? "Once resumed, this study will be" : "This study is"}` +
        ` ${isClosed() ? "closed" : "open"} to new releases.`,
      undefined,
      el("p", { role: "status" }),
    ),
    el(
      "div.buttons",
      live(() => (isClosed() ? "Reopen study" : "Close study"), undefined, switcher),
      when(
        () => standing().releases && !standing().paused,
        action("Export all that is stored", exportAll),
      ),
      when(
        () => (releases.value?.releases ?? releases.value?.uploads)?.length === 0,
        action("Delete study", remove, {
          confirmation: `Delete ${study.name}, with its tokens? It has never had a release.`,
        }),
      ),
    ),
    status,
  );
}

/** It is read only while it is open, since it grows without end. */
function auditCard({ study, list }) {
  const isOpen = cell(false);
  const row = ({ at, role, name, action, subject }) => [
    date(at),
    `${name} (${role})`,
    action,
    subject,
  ];
  const log = live(isOpen.get, () =>
    listing(
      "Audit log",
      list(studyPath(study, "audit")),
      ["When", "Who", "Did", "To"],
      ({ entries }) => entries.toReversed().map(row),
    ),
  );
  const fold = folded("Show it, newest first", log);
  fold.addEventListener("toggle", () => isOpen.set(fold.open));
  return card("Audit log", fold);
}

export function manageView(context) {
  const { study, list } = context;
  const releases = list(studyPath(study, study.capabilities.rounds ? "uploads" : "releases"));
  return el(
    "div.stack",
    standingCard(context, releases),
    tokensCard(context),
    !study.capabilities.rounds && releasesCard(context, releases),
    card(
      "Definition",
      definition(study),
      folded("The command for a hospital that has a token", submitLine(study)),
    ),
    auditCard(context),
  );
}
