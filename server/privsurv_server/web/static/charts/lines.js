// Curves with their bounds, between a key and the numbers at risk. Those are HTML, which wraps.

import { el, live } from "../dom.js";
import { axis, isNarrow, plain, plot } from "./plot.js";

const MARGIN = { t: 8, b: 48, l: 64, r: 24, autoexpand: false };
const NOISY_TAIL_OPACITY = 0.35;
const DASHES = { solid: "solid", dashed: "dash", dotted: "dot", dashdot: "dashdot" };

function shade({ x, lower, upper, colour, shape }, stacked) {
  const known = x.flatMap((_, i) => (lower[i] == null || upper[i] == null ? [] : [i]));
  const corners = (i, k) => (shape === "steps" ? [x[i], x[known[k + 1] ?? i]] : [x[i]]);
  const edge = (heights) => known.flatMap((i, k) => corners(i, k).map((at) => [at, heights[i]]));
  const outline = [...edge(upper), ...edge(lower).reverse()];
  return {
    x: outline.map(([at]) => at),
    y: outline.map(([, height]) => height),
    mode: "none",
    fill: "toself",
    fillcolor: `${colour}${stacked ? "cc" : "26"}`,
    hoverinfo: "skip",
  };
}

// Each line names its own time on hover, because groups step at different times.
function trace({ label, colour, x, y, lower, upper, shape, dash }, stacked) {
  const bounds = lower && !stacked ? " (%{customdata[1]:.3f} to %{customdata[2]:.3f})" : "";
  return {
    x,
    y: stacked ? upper : y,
    customdata: y.map((value, i) => [value, lower?.[i], upper?.[i]]),
    mode: shape === "points" ? "markers" : "lines",
    line: {
      color: colour,
      dash: DASHES[dash],
      shape: shape === "steps" ? "hv" : "linear",
      width: 2,
    },
    hovertemplate: `${plain(label)}: <b>%{customdata[0]:.3f}</b>${bounds} at %{x:.4~r}<extra></extra>`,
  };
}

/** A line with a noisy tail is drawn faintly, and again in full colour up to that tail. */
function createLineTraces(line, stacked) {
  const whole = trace(line, stacked);
  if (line.noisy_from == null) return [whole];
  const pointCount = line.x.findLastIndex((time) => time <= line.noisy_from) + 1;
  const [x, y] = [whole.x, whole.y].map((values) => values.slice(0, pointCount));
  if (line.shape === "steps" && pointCount > 0 && pointCount < line.x.length) {
    x.push(line.noisy_from);
    y.push(y.at(-1));
  }
  return [
    { ...whole, opacity: NOISY_TAIL_OPACITY },
    { x, y, mode: whole.mode, line: whole.line, hoverinfo: "skip" },
  ];
}

/** A narrow chart has room for every other tick. */
const thinned = (items, width) =>
  items.filter((_, i) => !isNarrow(width) || items.length < 6 || i % 2 === 0);

function figure(chart, width) {
  const { lines, stacked, y_range: heights } = chart;
  return {
    data: [
      ...lines.filter(({ lower }) => lower).map((line) => shade(line, stacked)),
      ...lines.flatMap((line) => createLineTraces(line, stacked)),
    ],
    layout: {
      height: isNarrow(width) ? 300 : 410,
      margin: MARGIN,
      hovermode: "x unified",
      xaxis: axis(chart.x_title, {
        range: chart.x_range,
        tickvals: chart.ticks && thinned(chart.ticks, width),
        ticks: "outside",
        tickcolor: "#b6c0ca",
        showgrid: false,
        showspikes: false,
        unifiedhovertitle: { text: plain(chart.y_title) },
      }),
      yaxis: axis(chart.y_title, {
        ...(heights?.[1] ? { range: [heights[0], 1.02 * heights[1]] } : { rangemode: "tozero" }),
        zeroline: chart.no_effect === 0,
        zerolinecolor: "#b6c0ca",
      }),
    },
  };
}

function swatch(colour, dash = "solid") {
  const element = el("span.swatch");
  element.style.borderTop = `3px ${dash === "dashdot" ? "double" : dash} ${colour}`;
  return element;
}

const key = (lines) => lines.map(([label, colour, dash]) => el("li", swatch(colour, dash), label));

function atRisk({ rows, ticks, range: [first, last], width }) {
  function count(text, i) {
    const element = el("span", text);
    element.style.left = `${(100 * (ticks[i] - first)) / (last - first)}%`;
    return element;
  }
  const row = ({ label, colour, counts }) => {
    const line = el("dd", thinned(counts.map(count), width));
    line.style.margin = `0 ${MARGIN.r}px 0 ${MARGIN.l}px`;
    return [el("dt", colour && swatch(colour), label), line];
  };
  return [el("p.note", "Number at risk"), el("dl", rows.map(row))];
}

export const linesPanel = (chart, width) => [
  live(
    () => chart().lines.map(({ label, colour, dash }) => [label, colour, dash]),
    key,
    el("ul.key"),
  ),
  plot(chart, figure, width),
  live(
    () => {
      const { at_risk: rows, ticks, x_range: range } = chart();
      return rows.length > 0 && { rows, ticks, range, width: width.get() };
    },
    atRisk,
    el("div.at-risk"),
  ),
];
