// Putting the server's objections to a body at their fields, in the page's own words.

import { onEnd } from "../live.js";

/**
 * The field that an error is about: the one at its location, or else one just inside it, by
 * preference one that the message names. Each of `fields` has its `place` in the body.
 */
export function culprit(fields, { location, message }) {
  const within = (outer, inner) => outer.every((step, i) => step === inner[i]);
  const exact = fields.find(({ place }) => within(place, location));
  const near = fields.filter(
    ({ place }) => place.length === location.length + 1 && within(location, place),
  );
  const named = message
    .split(/\W+/)
    .map((word) => near.find(({ place }) => place.at(-1) === word))
    .find(Boolean);
  return exact ?? named ?? (location.length ? near.at(-1) : undefined);
}

const PLAINER = [
  [/^input should be/, "it must be"],
  ["valid integer", "whole number"],
];

/** A validator's message as a sentence. `words` gives the labels for the API's names. */
export function sentence(message, words, itemName = "value") {
  const plain = PLAINER.reduce((text, [from, to]) => text.replace(from, to), message).replace(
    /^list should have (.+) item(s?) after validation.*/,
    `give $1 ${itemName}$2`,
  );
  const reworded = plain.replace(/`(\w+)`|\w+/g, (whole, word = whole) =>
    Object.hasOwn(words, word) ? `“${words[word]}”` : whole,
  );
  return reworded.replace(/^[a-z]/, (first) => first.toUpperCase()).replace(/\.?$/, ".");
}

// The fields and the requests of the analysis on screen, and its labels for the API's names.
const [fields, requests, labels] = [new Set(), new Set(), new Set()];

// How the server's sentences name a query's field, or a value of one: `by`, `monotone: false`.
const FIELD = /`([a-z_]+)(?:: (\w+))?`/g;

function enrol(set, member) {
  set.add(member);
  onEnd(() => set.delete(member));
}

/** Gives back `label`, which the server's sentences then use for the field `name`. */
export function labelFor(name, label, options = []) {
  enrol(labels, { name, label, options });
  return label;
}

/** A refusal or a warning, with the page's labels. It says so where the page has no such control. */
const withLabels = (message) =>
  message.replace(FIELD, (whole, field, value) => {
    const control = [...labels].find(({ name }) => name === field);
    if (!control) return `the API’s ${whole.slice(1, -1)}`;
    const option = control.options.find(([offered]) => offered === value);
    return `“${control.label}${option ? `: ${option[1]}` : ""}”`;
  });

/** A refusal or a warning, with only the advice that this view's controls can follow. */
export function formatWithAdvice({ message, advice = [] }) {
  const lacksControl = ({ parameter }) =>
    parameter && ![...labels].some(({ name }) => name === parameter);
  const omitAdvice = (remainder, { text }) => remainder.replace(` ${text}`, "");
  return withLabels(advice.filter(lacksControl).reduce(omitAdvice, message));
}

/** A refusal that has no location is about the first field that it names. */
function errorsOf({ errors, message }) {
  if (errors?.length) return errors.map((one) => ({ ...one, isWhole: one.message === message }));
  const [first] = message.matchAll(FIELD);
  return first ? [{ location: [first[1]], message, isWhole: true }] : [];
}

function located(problem) {
  return (problem ? errorsOf(problem) : []).flatMap((error) => {
    const field = culprit(
      [...fields].filter(({ cell }) => cell.get()),
      error,
    );
    if (!field) return [];
    if (error.isWhole) return { field, message: formatWithAdvice(problem) };
    const words = field.place.length === 1 ? { [field.place[0]]: field.label } : {};
    return { field, message: withLabels(sentence(error.message, words)) };
  });
}

/** For a control: a getter of what the server has against it. */
export function refusalOf(label, place, cell, options) {
  const own = { label, place, cell };
  enrol(fields, own);
  if (place.length === 1) labelFor(place[0], label, options);
  return () =>
    [...requests].flatMap(({ failed }) => located(failed)).find(({ field }) => field === own)
      ?.message;
}

/** Lets a request's errors mark the controls. */
export const marksFields = (request) => enrol(requests, request);

export function inOwnWords(problem) {
  const [first] = problem.errors?.length ? located(problem) : [];
  if (first) return new Error(`Correct “${first.field.label}”. ${first.message}`);
  return problem.status === 422 ? new Error(formatWithAdvice(problem)) : problem;
}
