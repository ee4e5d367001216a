// The pieces that every view is made of.

import { el, live } from "./dom.js";
import { cell } from "./live.js";

export const button = (text, onclick, attributes = {}) =>
  el("button", { type: "button", onclick, ...attributes }, text);

export const card = (title, ...content) => el("section.card", el("h2", title), content);

export const note = (...content) => el("p.note", content);

/** Renders the parts of `text` between backticks as code. */
export const formatInlineCode = (text) =>
  text.split("`").map((part, i) => (i % 2 ? el("code", part) : part));

export const folded = (title, ...content) => el("details", el("summary", title), content);

export const loading = () => el("p.loading", { role: "status" }, "Loading…");

export const emptyState = (title, ...content) => el("section.card.empty", el("h2", title), content);

export const caution = (...content) => el("p.notice.caution", el("strong", "Caution: "), content);

export const failure = (error, retry) =>
  el(
    "div.notice.failure",
    { role: "alert" },
    el("span", error.message),
    retry && error.mayPass && button("Try again", retry),
  );

/** Shows `render(getter of the answer)` once a request is answered, or else its error. */
export const awaited = (request, render, reword = (error) => error) =>
  el(
    "div.awaited",
    { "aria-busy": () => request.busy },
    live(
      () => request.failed,
      (error) => failure(reword(error), () => request.retry()),
    ),
    live(() => request.busy && (request.error || !request.value), loading),
    el(
      "div.answer",
      { hidden: () => Boolean(request.error) || !request.value },
      render(() => request.value),
    ),
  );

/** Buttons that call the server, and one place for their errors. */
export function actions() {
  const error = cell(null);
  function action(text, act, { confirmation, ...attributes } = {}) {
    const running = cell(false);
    async function onclick({ detail: clickCount }) {
      if (clickCount > 1) return; // The first click may have replaced the button under the pointer.
      if (running.get() || (confirmation && !confirm(confirmation))) return;
      error.set(null);
      running.set(true);
      await act().catch(error.set);
      running.set(false);
    }
    return button(text, onclick, { "aria-busy": running.get, ...attributes });
  }
  return { action, status: live(error.get, failure), clearError: () => error.set(null) };
}

export function save(blob, name) {
  const href = URL.createObjectURL(blob);
  el("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** The first cell names its row. Columns from `numbersFrom` on are aligned as numbers. */
export function table(name, header, rows, numbersFrom = 1) {
  const entry = (tag, scope, content, column) =>
    el(
      column >= numbersFrom ? `${tag}.number` : tag,
      { scope, "data-label": header[column] },
      content,
    );
  const row = (cells) =>
    el(
      "tr",
      cells.map((content, i) => entry(i ? "td" : "th", !i && "row", content, i)),
    );
  return el(
    "div.scrolling",
    { tabindex: 0 },
    el(
      "table",
      { "aria-label": name },
      el(
        "thead",
        el(
          "tr",
          header.map((title, i) => entry("th", "col", title, i)),
        ),
      ),
      el("tbody", rows.map(row)),
    ),
  );
}

/** A table that follows a request. `rows(answer)` gives its cells. */
export const listing = (name, request, header, rows) =>
  awaited(request, (answer) =>
    live(answer, (value) => {
      const cells = rows(value);
      const element = cells.length ? table(name, header, cells, header.length) : note("None yet.");
      element.classList.add("listing");
      return element;
    }),
  );

/** `text` is a function, so the block can follow other controls without losing a click. */
export function copyable(name, text) {
  const [code, label] = [live(text, undefined, el("code")), cell("Copy")];
  async function copy() {
    getSelection().selectAllChildren(code);
    // Browsers offer the clipboard only over HTTPS and on the local machine.
    const copied = await navigator.clipboard?.writeText(text()).then(
      () => true,
      () => false,
    );
    label.set(copied || document.execCommand("copy") ? "Copied" : "Press Ctrl+C");
    setTimeout(() => label.set("Copy"), 2000);
  }
  const copier = live(label.get, undefined, button("", copy, { "aria-live": "polite" }));
  return el(
    "div.copyable",
    { role: "group", "aria-label": name },
    el("div.heading", el("h3", name), copier),
    el("pre", code),
  );
}
