// Labelled inputs. Each shows a cell, and writes to it.

import { el, live } from "../dom.js";
import { onEnd } from "../live.js";
import { markUnappliedInput } from "./unapplied-input.js";

let made = 0;

/** `problem()` gives what is wrong with the value, if anything. */
function field(label, tag, attributes, { hint, problem = () => null } = {}, ...content) {
  const id = `field-${++made}`;
  const state = { "aria-invalid": () => Boolean(problem()), "aria-describedby": `${id}-about` };
  return el(
    "div.field",
    el("label", { for: id }, label),
    el(tag, { id, ...state, ...attributes }, content),
    el(
      "div",
      { id: `${id}-about` },
      live(problem, (message) => el("p.problem", { role: "alert" }, message)),
      hint && el("p.note", hint),
    ),
  );
}

function holding(cell, event = "onchange") {
  // Chromium fires `change` on removing an edited field, which would write into the next view.
  let isRemoved = false;
  onEnd(() => (isRemoved = true));
  return { value: cell.get, [event]: ({ target }) => isRemoved || cell.set(target.value) };
}

/** Numbers are typed as text too, because a number input silently drops what it cannot read. */
export function input(label, cell, { hint, problem = cell.problem, ...attributes } = {}) {
  const held = holding(cell, cell.immediate ? "oninput" : "onchange");
  const plain = { autocomplete: "off", spellcheck: "false", ...held, ...attributes };
  const element = field(label, attributes.rows ? "textarea" : "input", plain, { hint, problem });
  if (!cell.immediate) markUnappliedInput(element, cell.get);
  return element;
}

/** `options` are [value, text] pairs. A value that is not among them is shown as it is. */
export function choice(label, cell, options, hint) {
  const unlisted = () => !options.some(([value]) => value === cell.get()) && cell.get();
  const other = el("option", { hidden: () => !unlisted(), value: () => unlisted() || "?" });
  const listed = options.map(([value, text]) => el("option", { value }, text));
  const about = { hint, problem: cell.problem };
  return field(label, "select", holding(cell), about, listed, live(unlisted, undefined, other));
}

export const named = (names) => names.map((name) => [name, name]);

const checkbox = (label, checked, change) =>
  el(
    "label.check",
    el("input", { type: "checkbox", checked, onchange: ({ target }) => change(target.checked) }),
    el("span", label),
  );

export const toggle = (label, cell) =>
  checkbox(
    label,
    () => cell.get() === "true",
    (on) => cell.set(on ? "true" : ""),
  );

/** One checkbox for each [value, text]. The cell holds the values that are ticked. */
export function checklist(cell, options) {
  const ticked = (value) => cell.get().includes(value);
  const values = options.map(([value]) => value);
  const box = ([value, text]) =>
    checkbox(
      text,
      () => ticked(value),
      (on) => cell.set(values.filter((one) => (one === value ? on : ticked(one)))),
    );
  return el("div.checklist", options.map(box));
}

/** Shows `content` only while `condition()` holds. */
export const when = (condition, ...content) =>
  el("div.live", { hidden: () => !condition() }, content);

export const group = (legend, ...content) => el("fieldset", el("legend", legend), content);
