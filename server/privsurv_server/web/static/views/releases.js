// The releases that a token may see, site by site.

import { studyPath } from "../api.js";
import { live } from "../dom.js";
import { count, date } from "../format.js";
import { actions, card, caution, listing } from "../widgets.js";

export const closedNotice = ({ standing }) =>
  live(
    () => standing().closed,
    () => caution("This study is closed to new releases. Its admin can reopen it."),
  );

/** `releases` is the request for them. */
export function releasesCard({ study, role, change }, releases) {
  const { action, status } = actions();
  const patients = ({ records }) =>
    `${study.capabilities.patient_records ? "" : "about "}${count(records)}`;
  const withdrawal = (release) =>
    action("Withdraw", () => change("DELETE", studyPath(study, "releases", release.id)), {
      "aria-label": `Withdraw the release of ${release.site}`,
      confirmation:
        `Withdraw ${patients(release)} patients that ${release.site} sent on` +
        ` ${date(release.created_at)}? They are deleted for good, and their α stays spent.`,
    });
  const row = (release) => [
    release.site,
    date(release.created_at),
    release.withdrawn_at
      ? `${release.replaced ? "Replaced" : "Withdrawn"} ${date(release.withdrawn_at)}`
      : "In use",
    release.alpha,
    patients(release),
    role === "admin" && !release.withdrawn_at && withdrawal(release),
  ];
  const rows = (answer) =>
    answer.releases.toSorted((a, b) => a.site.localeCompare(b.site)).map(row);
  const header = ["Site", "Received", "Status", "α", "Patients", ""];
  return card("Releases", listing("Releases", releases, header, rows), status);
}
