// A new study's trustees, from their JSON files or from pasted keys. A fingerprint in the input is
// discarded: sites must get it from the trustee, and never from this server's page.

import { el, live } from "../dom.js";
import { cell } from "../live.js";
import { Unreadable, required, text } from "../parse.js";
import { button, failure, note } from "../widgets.js";
import { group, input } from "./fields.js";
import { entry } from "./form.js";

/** @typedef {Record<"name" | "publicKey", ReturnType<typeof entry>>} TrusteeFields */

const MIN_KEY_LENGTH = 1000; // Characters. A fingerprint is far shorter than a key.
const INIT_COMMAND = "privsurv trustee init --json";
const SOURCE = `the output of ${INIT_COMMAND}`;

/**
 * Returns undefined unless `json` is a trustee's public file.
 *
 * @param {string} json
 * @returns {{ name: string, publicKey: string } | undefined}
 */
function parseTrusteeFile(json) {
  try {
    const { name, public_key: publicKey } = JSON.parse(json);
    if (typeof name === "string" && typeof publicKey === "string") return { name, publicKey };
  } catch {
    return undefined;
  }
}

/**
 * PowerShell 5 redirects a command's output as UTF-16 with a byte order mark.
 *
 * @param {File} file
 */
async function readText(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  return new TextDecoder(bytes[0] === 0xff ? "utf-16le" : "utf-8").decode(bytes);
}

/** @returns {TrusteeFields} */
export const createTrusteeFields = (name = "", publicKey = "") => ({
  name: entry(name),
  publicKey: entry(publicKey),
});

/**
 * @param {TrusteeFields} fields
 * @param {() => void} remove
 */
function createTrusteeRow({ name, publicKey }, remove) {
  /** @param {{ target: HTMLInputElement }} event */
  function oninput({ target }) {
    const file = parseTrusteeFile(target.value);
    const key = file?.publicKey ?? target.value.replace(/\s/g, "");
    const isKey = key.length >= MIN_KEY_LENGTH && /^[A-Za-z0-9+/=]+$/.test(key);
    if (file) name.set(file.name);
    publicKey.set((target.value = isKey ? key : ""));
    if (key && !isKey) publicKey.mark(`Paste the whole public key, or ${SOURCE}.`);
  }
  /** @type {object} */
  const keyAttributes = { oninput, placeholder: "Paste the key or the whole file" };
  return el(
    "div.row",
    { role: "group", "aria-label": "Trustee" },
    el("div.heading", el("h3", "Trustee"), button("×", remove, { "aria-label": "Remove trustee" })),
    input("Trustee name", name),
    input("Public key", publicKey, keyAttributes),
  );
}

/** @param {{ get: () => TrusteeFields[], set: (trustees: TrusteeFields[]) => void }} trustees */
export function createTrusteesField(trustees) {
  const error = cell(null);

  /** @param {{ target: HTMLInputElement }} event */
  async function addFiles({ target }) {
    const files = [...(target.files ?? [])];
    const parsed = (await Promise.all(files.map(readText))).map(parseTrusteeFile);
    target.value = "";
    const invalid = files.find((_, i) => !parsed[i]);
    error.set(invalid && new Unreadable(`“${invalid.name}” is not ${SOURCE}.`));
    const added = parsed
      .filter((file) => file !== undefined)
      .map((file) => createTrusteeFields(file.name, file.publicKey));
    if (!added.length) return;
    const filled = trustees.get().filter(({ name, publicKey }) => name.get() || publicKey.get());
    trustees.set([...filled, ...added]);
  }

  /** @param {TrusteeFields} fields */
  function removeTrustee(fields) {
    const others = trustees.get().filter((one) => one !== fields);
    trustees.set(others.length ? others : [createTrusteeFields()]);
    addButton.focus();
  }

  const rows = live(
    trustees.get,
    (/** @type {TrusteeFields[]} */ all) =>
      all.map((fields) => createTrusteeRow(fields, () => removeTrustee(fields))),
    el("div.rows"),
  );
  const addButton = button("Add a trustee", () => {
    trustees.set([...trustees.get(), createTrusteeFields()]);
    rows.lastChild.querySelector("input").focus();
  });
  const picker = el("input", { type: "file", multiple: true, hidden: true, onchange: addFiles });
  const fileButton = button("Choose trustees’ files", () => picker.click());
  return group(
    "Trustees",
    el(
      "div.rows",
      note(
        "One to five, and usually two independent parties. Each sends you the output of ",
        el("code", INIT_COMMAND),
        ".",
      ),
      rows,
      el("div.buttons", fileButton, addButton, picker),
      live(error.get, failure),
    ),
  );
}

/**
 * Returns the definition's `trustees`.
 *
 * @param {(field: object, parse: Function, ...location: (string | number)[]) => unknown} take
 * @param {TrusteeFields[]} trustees
 */
export const readTrustees = (take, trustees) =>
  trustees.map(({ name, publicKey }, i) => ({
    name: take(name, required(text), "trustees", i, "name"),
    public_key: take(publicKey, required(text), "trustees", i, "public_key"),
  }));
