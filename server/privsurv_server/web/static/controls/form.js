// Forms whose errors stand at their fields, in the form's own words.

import { el, live } from "../dom.js";
import { cell } from "../live.js";
import { Unreadable, problemOf } from "../parse.js";
import { failure } from "../widgets.js";
import { culprit, sentence } from "./refusals.js";

/** A cell for one field of a form. It takes each key at once, which clears its problem. */
export function entry(initial = "", itemName = "value") {
  const [value, problem] = [cell(initial), cell(null)];
  function set(next) {
    value.set(next);
    problem.set(null);
  }
  return { get: value.get, set, problem: problem.get, mark: problem.set, immediate: true, itemName };
}

/**
 * `read(take)` builds the body, with `take(entry, parse, ...place in the body)` for each field that
 * counts, and `send(body)` acts on it. `words` gives the labels for the API's names.
 */
export function form({ action, read, send, words = {} }, ...content) {
  const [sending, error] = [cell(false), cell(null)];

  async function submit() {
    const taken = [];
    const body = read((field, parse, ...place) => {
      taken.push({ field, place });
      field.mark(problemOf(() => parse(field.get())));
      return field.problem() ? undefined : parse(field.get());
    });
    if (taken.some(({ field }) => field.problem())) return;
    try {
      await send(body);
    } catch (problem) {
      const isNameTaken = problem.status === 409;
      const errors = isNameTaken
        ? [{ location: ["name"], message: problem.message }]
        : (problem.errors ?? []);
      const unplaced = errors.filter((one) => {
        const found = culprit(taken, one);
        found?.field.mark(sentence(one.message, words, found.field.itemName));
        return !found;
      });
      if (unplaced.length) error.set(new Unreadable(sentence(unplaced[0].message, words)));
      else if (!errors.length) error.set(problem);
    }
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (sending.get()) return;
    error.set(null);
    sending.set(true);
    await submit();
    sending.set(false);
    const invalid = element.querySelector("[aria-invalid]");
    invalid?.closest("details")?.setAttribute("open", "");
    invalid?.focus();
  }

  const element = el(
    "form",
    { onsubmit, novalidate: true, "aria-busy": sending.get },
    content,
    live(error.get, failure),
    el("button.primary", action),
  );
  return element;
}
