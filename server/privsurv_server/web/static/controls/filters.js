// Keeping only some patients: by the levels of a category, or a range of a number.

import { address } from "../address.js";
import { el } from "../dom.js";
import { Unreadable, problemOf } from "../parse.js";
import { note } from "../widgets.js";
import { checklist, named } from "./fields.js";
import { picker } from "./picker.js";
import { labelFor } from "./refusals.js";
import { byName, given, typed, typedSetting } from "./settings.js";

const PREFIXES = ["where", "min", "max"];

function range(name) {
  const [min, max] = [typed(`min.${name}`), typed(`max.${name}`)];
  if (min > max) throw new Unreadable(`“From” is above “To”: ${min} and ${max}.`);
  return given({ min, max });
}

/** The filters, as a query's `where`. */
export const where = () =>
  byName(address.names(...PREFIXES), (name) => range(name) ?? address.all(`where.${name}`));

const levelFilter = ({ name, levels }) => [
  checklist(address.list(`where.${name}`), named(levels)),
  note("With none ticked, all are kept."),
];

function rangeFilter({ name }, summary) {
  const spread = () => summary().covariates.find((one) => one.name === name).spread;
  const end = (key, label, more) =>
    typedSetting(`${key}.${name}`, label, {
      place: ["where", name, key],
      placeholder: () => spread()?.[key],
      ...more,
    });
  const problem = () => !problemOf(() => typed(`min.${name}`)) && problemOf(() => range(name));
  return el("div.pair", end("min", "From"), end("max", "To", { problem }));
}

// A row without a value yet is in the address too, so that all that the page shows is there.
export const filters = ({ covariates, summary }) =>
  picker({
    label: labelFor("where", "Filter by"),
    covariates,
    chosen: () => address.names("filter", ...PREFIXES),
    controls: (one) => (one.levels ? levelFilter(one) : rangeFilter(one, summary)),
    add: ({ name }) => address.set({ [`filter.${name}`]: "" }),
    remove: ({ name }) =>
      address.set(
        Object.fromEntries(["filter", ...PREFIXES].map((key) => [`${key}.${name}`, null])),
      ),
  });
