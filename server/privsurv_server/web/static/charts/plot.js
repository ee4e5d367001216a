// Plotly, loaded when it is first needed, and the look that all charts share.

import { Problem } from "../api.js";
import { el, live } from "../dom.js";
import { cell, follow, onEnd } from "../live.js";
import { failure } from "../widgets.js";

const GREY = "#566370";

const NARROW = 560;
const CONFIG = { displayModeBar: false, showTips: false };
const LAYOUT = {
  font: { family: "system-ui, Helvetica, Arial, sans-serif", size: 13, color: "#1c2733" },
  hoverlabel: { bgcolor: "#fff", bordercolor: "#d9dfe5", font: { color: "#1c2733" } },
  showlegend: false,
  dragmode: false,
};

/** Plotly reads tags and entities in any label, and %{…} in a template. It wraps nothing. */
export const plain = (text, letters = 60) =>
  text
    .match(new RegExp(`.{1,${letters}}(?:\\s|$)|.{1,${letters}}`, "gu"))
    ?.map((line) => line.trimEnd().replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`))
    .join("<br>") ?? "";

export const axis = (title, settings) => ({
  title: { text: plain(title, 44), font: { size: 13, color: GREY }, standoff: 10 },
  gridcolor: "#edf0f3",
  linecolor: "#b6c0ca",
  zeroline: false,
  fixedrange: true,
  ...settings,
});

let library;

export function plotly() {
  library ??= new Promise((resolve, reject) => {
    function onerror() {
      library = null;
      reject(new Problem("The chart library did not load."));
    }
    const onload = () => resolve(window.Plotly);
    document.head.append(el("script", { src: "static/vendor/plotly.min.js", onload, onerror }));
  });
  return library;
}

export const isNarrow = (width) => width < NARROW;

/** Draws `figure(chart(), width)`, which gives Plotly's data and layout. `width` is a cell. */
export function plot(chart, figure, width) {
  const [drawing, error] = [cell(0), cell(null)];
  const element = el("div.chart", {
    role: "img",
    "aria-label": () => `${chart().y_title} by ${chart().x_title}`,
    "aria-busy": () => drawing.get() > 0,
  });

  async function draw(shown) {
    drawing.set(drawing.get() + 1);
    try {
      const Plotly = await plotly();
      // Measuring forces a layout, so the observer does it. The first width starts a new draw.
      if (width.get()) {
        const { data, layout } = figure(shown, width.get());
        await Plotly.react(element, data, { ...LAYOUT, ...layout, width: width.get() }, CONFIG);
      } else width.set(element.clientWidth);
      error.set(null);
    } catch (problem) {
      error.set(problem);
    }
    drawing.set(drawing.get() - 1);
  }

  follow(
    () => [chart(), width.get()],
    ([shown]) => draw(shown),
  );
  const resized = new ResizeObserver(() => element.clientWidth && width.set(element.clientWidth));
  resized.observe(element);
  onEnd(() => {
    resized.disconnect();
    window.Plotly?.purge(element);
  });
  return [live(error.get, (problem) => failure(problem, () => draw(chart()))), element];
}
