// The controls for a query's `by`: a menu of covariates, and a text field for a formula term.

import { address } from "../address.js";
import { asOptions } from "../format.js";
import { follow } from "../live.js";
import { folded } from "../widgets.js";
import { choice, input } from "./fields.js";
import { refusalOf } from "./refusals.js";

/** @typedef {{ name: string }} Covariate */

/** @param {{ groupings: Covariate[], numbers: Covariate[] }} context */
export function createGroupingControls({ groupings, numbers }) {
  const by = address.cell("by");
  const label = "Split by";
  const isListed = () => groupings.some(({ name }) => name === by.get());
  const term = {
    get: () => (isListed() ? "" : by.get()),
    set: (/** @type {string} */ text) => by.set(text.trim()),
  };
  const listed = { get: () => (isListed() ? by.get() : "") };

  const termLabel = "Formula term";
  const hint = numbers.length
    ? "Such as I(age >= 65), or cut(nodes, c(-1, 0, 3, 99))."
    : 'Such as I(stage == "I" | stage == "II").';
  const menu = choice(label, { ...by, problem: refusalOf(label, ["by"], listed) }, [
    ["", "Nothing"],
    ...asOptions(groupings),
  ]);
  const attributes = { hint, problem: refusalOf(termLabel, ["by"], term) };
  const termField = folded("Derived groups", input(termLabel, term, attributes));
  follow(term.get, (/** @type {string} */ text) => text && (termField.open = true));
  menu.append(termField);
  return menu;
}
