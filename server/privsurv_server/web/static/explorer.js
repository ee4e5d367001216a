// What the analyses share: controls beside the server's reports.

import { freshLink } from "./address.js";
import { call } from "./api.js";
import { formatWithAdvice, inOwnWords, marksFields } from "./controls/refusals.js";
import { el, live } from "./dom.js";
import { cell, follow, onEnd } from "./live.js";
import { reproduction } from "./reproduce.js";
import { Request, WAITING } from "./request.js";
import { actions, awaited, caution, folded, save, table } from "./widgets.js";

const REPORT = "application/vnd.privsurv.report+json";
const FIGURES = { PNG: "image/png", SVG: "image/svg+xml", PDF: "application/pdf" };

export function explorer({ study, view }, controls, ...results) {
  const href = freshLink({ study: study.name, view: view.key });
  return el(
    "div.explorer",
    el(
      "aside.card.controls",
      { "aria-label": "Query" },
      controls,
      el("a", { href }, "Reset this view"),
    ),
    el("div.stack", results),
  );
}

/**
 * The report on `query()`, which may also give nothing to ask or `WAITING`. `options()` are those
 * of its chart, and `onScreen()` gives fields that make the answer lighter than a saved one.
 */
export function analysis({ question }, route, { query, options = () => ({}), onScreen }) {
  const request = new Request(() => {
    const whole = query();
    if (!whole || whole === WAITING) return whole;
    const asked = question(route, { ...whole, ...onScreen?.() }, options());
    return { ...asked, accept: REPORT, query: whole, options: options() };
  });
  marksFields(request);
  return Object.assign(request, {
    route,
    /** The question that was answered, for the same answer in another form. */
    as: (accept, chosen) => ({ ...question(route, request.asked.query, chosen), accept }),
  });
}

/** Which of the answer's tables the CSV holds. By default it is the one that the figure shows. */
function tableChoice(result, figure) {
  const chosen = cell(null);
  const names = () => result.value?.report.tables ?? [];
  const getFigureTable = () =>
    result.value?.report.figures.find(({ kind }) => kind === figure?.options().kind)?.table;
  follow(getFigureTable, () => chosen.set(null));
  const get = () =>
    [chosen.get(), getFigureTable(), ...names()].find((name) => names().includes(name));
  const menu = (offered) =>
    el(
      "select",
      {
        "aria-label": "Table in the CSV",
        value: get,
        onchange: ({ target }) => chosen.set(target.value),
      },
      offered.map((name) => el("option", { value: name }, name.replaceAll("_", " "))),
    );
  return { get, element: live(() => names().length > 1 && names(), menu) };
}

function downloads({ study, view }, result, figure, action) {
  const tidy = tableChoice(result, figure);
  const download = (label, type, options) =>
    action(label, async () => {
      await result.settled();
      if (result.error || !result.value) return;
      const { path, ...request } = result.as(type, options());
      const subject = result.route === "logrank" ? result.route : view.key;
      const nameParts = new Set([subject, options().table ?? options().kind]);
      const name = `${study.name}-${[...nameParts].join("-")}.${label.toLowerCase()}`;
      save(await call("POST", path, request), name);
    });
  return el(
    "div.downloads",
    { role: "group", "aria-label": "Download" },
    el("span.note", "Download"),
    figure && Object.entries(FIGURES).map(([label, type]) => download(label, type, figure.options)),
    download("CSV", "text/csv", () => ({ table: tidy.get() })),
    tidy.element,
  );
}

// The server indents a level under its covariate with spaces.
const indented = ([name, ...cells]) => [
  name.startsWith(" ") ? el("div.indented", name.trim()) : name,
  ...cells.map(allowBreakBeforeInterval),
];

function allowBreakBeforeInterval(text) {
  const [, estimate, interval] = text.match(/^(.+) (\(.+\))$/) ?? [];
  return interval ? [estimate, " ", el("span.interval", interval)] : text;
}

const block = ({ kind, text, title, header, rows, text_columns: textColumns }) =>
  kind === "table"
    ? el(
        "div.block",
        title && el("h3", title),
        table(title || header[0], header, rows.map(indented), textColumns),
      )
    : el("p", text);

function formatWarnings({ report, answer }) {
  const advice = answer.warnings.flatMap((warning) => warning.advice);
  return report.warnings.map((message) => formatWithAdvice({ message, advice }));
}

/**
 * `figure` has the `element` that shows it and the `options()` with which it is saved. It
 * `foldsTables` if they only repeat it.
 */
export function reportCard(context, result, figure) {
  const { action, status, clearError } = actions();
  follow(() => result.asked, clearError);
  const hidden = () => !(result.busy || result.value || result.error);
  function title() {
    const { figures = [], title: general } = result.value?.report ?? {};
    return figures.find(({ kind }) => kind === figure?.options().kind)?.title ?? general;
  }
  const code = () => result.value && { query: result.asked.query, figure: figure?.options() };
  return el(
    "section.card.result",
    { hidden },
    awaited(
      result,
      (value) => {
        const part = (name, render, host) => live(() => value()?.report[name], render, host);
        const tables = part("blocks", (blocks) => blocks.map(block));
        return [
          el(
            "div.heading",
            live(title, undefined, el("h2")),
            downloads(context, result, figure, action),
          ),
          status,
          figure?.element,
          part("caption", (lines) => lines.join(" "), el("p.note.caption")),
          live(
            () => value() && formatWarnings(value()),
            (warnings) => warnings.map((text) => caution(text)),
          ),
          figure?.foldsTables ? folded("Table", tables) : tables,
          folded("Reproduce this result", reproduction(context.study, result.route, code)),
        ];
      },
      inOwnWords,
    ),
  );
}

/** A figure that the server draws. The page has its title, caption and warnings already. */
export function serverFigure(result, options) {
  const image = new Request(() => {
    if (result.busy) return WAITING;
    const isShown = result.value && !result.error;
    return (
      isShown &&
      result.as(FIGURES.SVG, { ...options(), title: "", caption: false, warnings: false })
    );
  });
  function picture(blob) {
    const src = URL.createObjectURL(blob);
    onEnd(() => URL.revokeObjectURL(src));
    return el("img.figure", { src, alt: "A figure of the results in the tables below" });
  }
  const element = awaited(image, (blob) =>
    live(blob, picture, el("div.scrolling", { tabindex: 0 })),
  );
  return { element, options };
}
