// Survival at every value of one numeric covariate.

import { address } from "../address.js";
import { charts } from "../charts/chart.js";
import { getPercentiles, stopsOf } from "../cohort.js";
import { choice } from "../controls/fields.js";
import { filters, where } from "../controls/filters.js";
import { given, methodSetting, timeUnitSetting } from "../controls/settings.js";
import { bandwidthSlider, smoothing } from "../controls/sliders.js";
import { el, live } from "../dom.js";
import { analysis, explorer, reportCard } from "../explorer.js";
import { asOptions } from "../format.js";
import { Unreadable } from "../parse.js";
import { WAITING } from "../request.js";
import { emptyState } from "../widgets.js";

const COLUMNS = 120;

export function surfaceView(context) {
  const { study, smoothable: numbers } = context;
  if (!numbers.length)
    return emptyState("Too few values", el("p", "No numeric covariate has enough patients yet."));

  const over = { ...address.cell("over"), get: () => address.get("over") ?? numbers[0].name };
  const patients = context.filtered();
  const percentiles = () => getPercentiles(study, patients().value, over.get());

  function query() {
    if (patients().busy) return WAITING;
    if (patients().error) throw new Unreadable(patients().error.message);
    if (!percentiles()) throw new Unreadable(`Too few of these patients have ${over.get()}.`);
    // Each row stands for a fiftieth of the patients, or for more where they share a value.
    const rows = stopsOf(percentiles().filter((_, percent) => percent % 2));
    return given({
      at: { [over.get()]: rows },
      where: where(),
      ...smoothing(study, [over.get()]),
      max_times: COLUMNS,
    });
  }

  const options = () => given({ kind: "surface", time_unit: address.get("time_unit") });
  const surface = analysis(context, "curves", { query, options });
  const figure = { element: charts(surface), options, foldsTables: true };
  const curves = () => surface.value?.answer.curves ?? [];
  const controls = [
    choice("Across", over, asOptions(numbers)),
    live(over.get, (name) => bandwidthSlider(study, name, percentiles, curves)),
    methodSetting(study),
    timeUnitSetting(study),
    filters(context),
  ];
  return explorer(context, controls, reportCard(context, surface, figure));
}
