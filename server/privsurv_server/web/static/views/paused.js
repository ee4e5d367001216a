// What each role sees while a restore has paused a study, and the admin's control to resume it.

import { freshLink } from "../address.js";
import { studyPath } from "../api.js";
import { el, live } from "../dom.js";
import { actions, emptyState } from "../widgets.js";

/**
 * @typedef {object} StudyContext
 * @property {{ name: string, capabilities: { rounds: boolean } }} study
 * @property {{ key: string }} view The current view.
 * @property {() => { paused: boolean }} standing Returns the study's last polled state.
 * @property {(method: string, path: string) => Promise<unknown>} change Sends a request, then
 *   reloads that state.
 */

const HTTP_LOCKED = 423;
const EXPLANATION =
  "The server was restored from a backup, so the study serves no results and accepts no releases.";

/**
 * While a study is paused, the server refuses every request with a site's or an analyst's token.
 *
 * @param {{ status?: number } | null | undefined} error
 */
export const isPausedError = (error) => error?.status === HTTP_LOCKED;

/** Returns the view for a site or an analyst. */
export const createPausedView = () =>
  emptyState(
    "This study is paused",
    el("p", EXPLANATION),
    el("p", "This page updates when the study’s admin resumes it."),
  );

/** @param {StudyContext} context */
function createResumeControl({ study, view, change }) {
  if (view.key !== "manage") {
    const href = freshLink({ study: study.name, view: "manage" });
    return el("div.buttons", el("a.button", { href }, "Review and resume"));
  }
  const { action, status } = actions();
  const confirmation =
    `Resume ${study.name}? Each token listed as active and each release listed as in use` +
    " becomes usable, even if it was revoked or withdrawn after the backup.";
  const resumeStudy = () => change("POST", studyPath(study, "resume"));
  return [el("div.buttons", action("Resume study", resumeStudy, { confirmation })), status];
}

/**
 * Returns the admin's notice, which is empty unless the study is paused.
 *
 * @param {StudyContext} context
 * @returns {HTMLElement}
 */
export const createPausedNotice = (context) =>
  live(
    () => context.standing().paused,
    () =>
      el(
        "section.notice.caution.paused",
        { "aria-label": "Study paused" },
        el("p", { role: "status" }, el("strong", "This study is paused. "), EXPLANATION),
        el(
          "p",
          "The restore undid every change since the backup. Under Manage, repeat each token" +
            " revocation, release withdrawal and study closure since then, and resume the study.",
          context.study.capabilities.rounds &&
            " Before that, under Rounds, repeat each closure and withdrawal.",
        ),
        createResumeControl(context),
      ),
  );
