// Sliders for a covariate's value and for its bandwidth.

import { address } from "../address.js";
import { getEdges, stopsOf } from "../cohort.js";
import { el, live } from "../dom.js";
import { brief } from "../format.js";
import { cell, follow } from "../live.js";
import { number, required } from "../parse.js";
import { computeBandwidthLimits } from "../ranges.js";
import { button, note } from "../widgets.js";
import { when } from "./fields.js";
import { labelFor } from "./refusals.js";
import { byName, typed, typedSetting } from "./settings.js";

const BANDWIDTH_STEPS = 100;

const nearest = (stops, value) =>
  stops.reduce(
    (best, stop, i) => (Math.abs(stop - value) < Math.abs(stops[best] - value) ? i : best),
    0,
  );

export function typicalValue(percentiles) {
  const stops = stopsOf(percentiles);
  return stops[nearest(stops, percentiles[50])];
}

/** It steps through `percentiles()`, so it is as fine as the patients are dense. */
export function valueSlider(name, percentiles) {
  const key = `at.${name}`;
  const slider = (stops) =>
    el("input", {
      type: "range",
      max: stops.length - 1,
      value: () => nearest(stops, Number(address.get(key))),
      "aria-label": `Value of ${name}`,
      "aria-valuetext": () => address.get(key),
      oninput: ({ target }) => address.set({ [key]: stops[target.value] }),
    });
  return el(
    "div.slider",
    typedSetting(key, "Value", { parse: required(number), "aria-label": `Exact value of ${name}` }),
    live(percentiles, (values) => slider(stopsOf(values))),
  );
}

const usesKernel = () => address.get("method") !== "adaptive";

/** A number in ranges has no cross-validated bandwidth, so the page supplies its limits. */
function getRangeLimits(study, name) {
  const edges = getEdges(study, name);
  return edges && computeBandwidthLimits(edges);
}

/** A query's fields for smoothing over these covariates. */
export const smoothing = (study, names) => ({
  bandwidth:
    usesKernel() &&
    byName(names, (name) => typed(`bandwidth.${name}`) ?? getRangeLimits(study, name)?.initial),
  method: names.length > 0 && address.get("method"),
});

/** It is logarithmic, and rests on what the server chose for `curves()` until it is moved. */
export function bandwidthSlider(study, name, percentiles, curves) {
  const rangeLimits = getRangeLimits(study, name);
  const [key, label] = [`bandwidth.${name}`, labelFor("bandwidth", "Bandwidth")];
  const fitted = () => curves().filter(({ bandwidth }) => Object.hasOwn(bandwidth, name));
  const isManual = () => address.get(key) !== null;
  const widths = () =>
    isManual() ? [Number(address.get(key))] : fitted().map(({ bandwidth }) => bandwidth[name]);

  // Only an automatic answer says which widths the server tried, so they are kept.
  const tried = cell(null);
  follow(
    () => fitted().flatMap((curve) => curve.bandwidth_search?.bandwidth[name] ?? []),
    (all) => new Set(all).size > 1 && tried.set([Math.min(...all), Math.max(...all)]),
  );

  function ends() {
    if (rangeLimits) return [rangeLimits.min, rangeLimits.max];
    const span = percentiles()?.[99] - percentiles()?.[1] || 1;
    return tried.get() ?? [span / 50, span];
  }

  function position() {
    const [narrowest, widest] = ends();
    const share = Math.log(widths()[0] / narrowest) / Math.log(widest / narrowest);
    return Math.round(BANDWIDTH_STEPS * share) || 0;
  }

  function reading() {
    const span = new Set([Math.min(...widths()), Math.max(...widths())].map(brief));
    return widths().length > 0 && `± ${[...span].join(" to ")}`;
  }

  function move({ target }) {
    const [narrowest, widest] = ends();
    const width = narrowest * (widest / narrowest) ** (target.value / BANDWIDTH_STEPS);
    // The others are held too, or the server would search for them again at every step.
    const held = Object.entries(fitted()[0]?.bandwidth ?? {})
      .filter(([other]) => address.get(`at.${other}`) && !address.get(`bandwidth.${other}`))
      .map(([other, chosen]) => [`bandwidth.${other}`, chosen]);
    address.set({ ...Object.fromEntries(held), [key]: Number(width.toPrecision(3)) });
  }

  function release() {
    address.set({ [key]: null });
    slider.focus();
  }

  const slider = el("input", {
    type: "range",
    max: BANDWIDTH_STEPS,
    value: position,
    "aria-label": `Bandwidth of ${name}`,
    "aria-valuetext": reading,
    oninput: move,
  });
  return el(
    "div.slider",
    { hidden: () => !usesKernel() },
    el("div.heading", el("span", label), live(reading, undefined, el("span.reading"))),
    slider,
    when(
      () => !isManual(),
      note(rangeLimits ? "Chosen from the ranges’ widths." : "Chosen by cross-validation."),
    ),
    when(isManual, button("Choose automatically", release, { class: "link" })),
  );
}
