// Controls that each hold one key of the address.

import { address } from "../address.js";
import { el } from "../dom.js";
import { follow } from "../live.js";
import { number, problemOf } from "../parse.js";
import { folded } from "../widgets.js";
import { choice, input, named } from "./fields.js";
import { refusalOf } from "./refusals.js";

export function setting(key, label, options, hint) {
  const cell = address.cell(key);
  return choice(label, { ...cell, problem: refusalOf(label, [key], cell, options) }, options, hint);
}

/** What `parse` makes of a key. */
export const typed = (key, parse = number) => parse(address.get(key));

/** A field that shows why `parse` cannot read it, or why the server refuses its `place`. */
export function typedSetting(
  key,
  label,
  { parse = number, place = key.split(/\.(.*)/, 2), ...attributes } = {},
) {
  const refusal = refusalOf(label, place, address.cell(key));
  const problem = () => problemOf(() => typed(key, parse)) ?? refusal();
  return input(label, address.cell(key), { problem, ...attributes });
}

export const methodSetting = (study) =>
  study.capabilities.kernel_smoothing &&
  !study.causes &&
  !study.late_entry &&
  setting("method", "Method", [
    ["", "Kernel"],
    ["adaptive", "Adaptive"],
  ]);

export const confidenceSetting = () =>
  setting("confidence", "Confidence", [
    ["0.9", "90%"],
    ["", "95%"],
    ["0.99", "99%"],
  ]);

const TIME_UNITS = ["hours", "days", "weeks", "months", "years"];
export const timeUnits = TIME_UNITS.map((unit) => [unit, unit]);

export const timeUnitSetting = (study) =>
  setting(
    "time_unit",
    "Figure’s time in",
    TIME_UNITS.map((unit) => [unit === study.time_unit ? "" : unit, unit]),
  );

/** A table knows who is at risk only where an interval begins. */
export function startSetting({ intervals, time_unit: unit }) {
  const [label, hint] = [`Start at (${unit})`, "Among those who reached it."];
  if (!intervals) return typedSetting("from_time", label, { hint });
  return setting(
    "from_time",
    label,
    [["", "0"], ...named(intervals.slice(0, -1).map(String))],
    hint,
  );
}

export const causeSetting = ({ causes }, all) =>
  causes && setting("cause", "Cause", [["", all], ...causes.map((cause) => [cause, cause])]);

/** Fine and Gray's hazard needs a cause, and each patient's own time from zero. */
export const hasSubdistribution = (study) => study.capabilities.subdistribution_hazard;

const isEmpty = (value) =>
  value == null || value === false || (typeof value === "object" && !Object.keys(value).length);

/** The fields that have a value, or nothing if none has. */
export function given(fields) {
  const entries = Object.entries(fields).filter(([, value]) => !isEmpty(value));
  return entries.length ? Object.fromEntries(entries) : undefined;
}

/** `{name: read(name)}` for the names that have a value. */
export const byName = (names, read) =>
  given(Object.fromEntries(names.map((name) => [name, read(name)])));

/** Folded away, unless the address has set one of them. */
export function moreOptions(...controls) {
  const element = folded("More options", el("div.rows", controls));
  const isSet = (field) => (field.type === "checkbox" ? field.checked : field.value);
  const fields = [...element.querySelectorAll("input, select")];
  follow(
    () => fields.filter(isSet).length,
    (count) => count && (element.open = true),
  );
  return element;
}
