// The charts of a report, for views whose sliders cannot wait for the server to draw them.

import { el, live } from "../dom.js";
import { cell } from "../live.js";
import { linesPanel } from "./lines.js";
import { plotly } from "./plot.js";
import { surfacePanel } from "./surface.js";

const PANELS = { lines: linesPanel, surface: surfacePanel };

export function charts(result) {
  // It loads while the first answer is awaited. A failure is reported when it is needed.
  plotly().catch(() => {});

  const all = () => result.value?.report.charts ?? [];
  const width = cell(0);
  function panel(kind, i) {
    const chart = () => all()[i];
    const title = live(() => all().length > 1 && chart().title, undefined, el("h3"));
    return el("div.panel", title, PANELS[kind]?.(chart, width));
  }
  return live(
    () => all().map(({ kind }) => kind),
    (kinds) => kinds.map(panel),
  );
}
