// Marks a text field whose typed value the result does not reflect yet.

import { el } from "../dom.js";
import { cell, follow } from "../live.js";

/**
 * @param {HTMLElement} field Contains one input or textarea, which applies its value on `change`.
 * @param {() => string} getAppliedValue
 */
export function markUnappliedInput(field, getAppliedValue) {
  const control = /** @type {HTMLInputElement} */ (field.querySelector("input, textarea"));
  const isUnapplied = cell(false);
  const compareValues = () => isUnapplied.set(control.value !== getAppliedValue());
  control.addEventListener("input", compareValues);
  control.addEventListener("change", () => isUnapplied.set(false));
  follow(getAppliedValue, () => isUnapplied.get() && compareValues());

  const key = control instanceof HTMLTextAreaElement ? "Tab" : "Enter";
  const attributes = { role: "status", hidden: () => !isUnapplied.get() };
  control.nextElementSibling?.prepend(el("span.unapplied", attributes, `${key} to apply`));
}
