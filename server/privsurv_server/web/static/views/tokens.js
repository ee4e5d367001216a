// Issuing and revoking a study's tokens.

import { studyPath } from "../api.js";
import { choice, input, named, when } from "../controls/fields.js";
import { entry, form } from "../controls/form.js";
import { el, live } from "../dom.js";
import { date } from "../format.js";
import { cell } from "../live.js";
import { number, required, text } from "../parse.js";
import { commandLines } from "../shells.js";
import { actions, card, copyable, listing } from "../widgets.js";
import { submitLine } from "./submit-line.js";

const ROLES = { site: "Hospital", analyst: "Analyst", trustee: "Trustee" };
const POWERS = {
  site: "a hospital’s token, which submits patients and sees no results",
  analyst: "an analyst’s token, which sees results and cannot submit",
  trustee: "a trustee’s token, which gives each round’s share and sees no results",
};

function standing({ revoked_at: revoked, expires_at: expires }) {
  if (revoked) return `Revoked ${date(revoked)}`;
  if (!expires) return "Active";
  return `${new Date(expires) < new Date() ? "Expired" : "Active until"} ${date(expires)}`;
}

const issuedPanel = (study, { name, role, token, expires_at: expires }) => [
  el(
    "p",
    el("strong", `The token of ${name} is shown only this once.`),
    " Send it by a safe route.",
  ),
  el("p", `It is ${POWERS[role]}. It ${expires ? `expires ${date(expires)}` : "never expires"}.`),
  copyable("New token", () => token),
  role === "site" && submitLine(study, token),
  role === "trustee" &&
    commandLines("Trustee command", () => ["trustee", "aggregate", "--study", study.name], token),
];

export function tokensCard({ study, list, change }) {
  const path = studyPath(study, "tokens");
  const [name, role, days, issued] = [entry(), entry("site"), entry(), cell(null)];
  const trusteeNames = study.trustees?.map(({ name }) => name) ?? [];
  const [trusteeName, isTrustee] = [entry(trusteeNames[0]), () => role.get() === "trustee"];
  const roles = Object.entries(ROLES).filter(([key]) => key !== "trustee" || study.trustees);
  const { action, status } = actions();
  const panel = live(
    issued.get,
    (one) => issuedPanel(study, one),
    el("div.issued", { tabindex: -1 }),
  );

  async function revoke({ id }) {
    await change("DELETE", `${path}/${id}`);
    if (issued.get()?.id === id) issued.set(null);
  }

  const row = (token) => [
    token.name,
    ROLES[token.role],
    date(token.created_at),
    live(() => standing(token)),
    !token.revoked_at &&
      action("Revoke", () => revoke(token), {
        "aria-label": `Revoke ${token.name}`,
        confirmation: `Revoke the token of ${token.name}? It stops working at once.`,
      }),
  ];

  const read = (take) => ({
    name: take(isTrustee() ? trusteeName : name, required(text), "name"),
    role: role.get(),
    expires_in_days: take(days, number, "expires_in_days"),
  });

  async function send(body) {
    issued.set(await change("POST", path, { body }));
    name.set("");
    role.set("site");
    days.set("");
    panel.focus();
  }

  const fields = el(
    "div.fields",
    when(() => !isTrustee(), input("Name", name)),
    when(isTrustee, choice("Name", trusteeName, named(trusteeNames))),
    choice("Role", role, roles),
    input("Expires in (days)", days, { placeholder: "Never" }),
  );
  return card(
    "Tokens",
    listing("Tokens", list(path), ["Name", "Role", "Issued", "Status", ""], ({ tokens }) =>
      tokens.map(row),
    ),
    status,
    form({ action: "Issue token", read, send }, fields),
    panel,
  );
}
