// The Python call and the command that ask the same question as the page.

import { serverUrl } from "./api.js";
import { live } from "./dom.js";
import { commandLines } from "./shells.js";
import { copyable, note } from "./widgets.js";

function pythonValue(value) {
  if (value === true) return "True";
  if (typeof value !== "object") return JSON.stringify(value);
  if (Array.isArray(value)) return `[${value.map(pythonValue).join(", ")}]`;
  const pairs = Object.entries(value).map((pair) => pair.map(pythonValue).join(": "));
  return `{${pairs.join(", ")}}`;
}

function keywords(fields) {
  const given = Object.entries(fields).map(([name, value]) => `${name}=${pythonValue(value)}`);
  const line = given.join(", ");
  return line.length < 60 ? line : `\n${given.map((one) => `    ${one},\n`).join("")}`;
}

const python = (study, route, { query, figure }) =>
  [
    "import privsurv",
    "",
    `study = privsurv.Client(${pythonValue(serverUrl)}).study(${pythonValue(study.name)})`,
    `result = study.${route}(${keywords(query)})`,
    "print(result)",
    ...(figure ? [`result.plot(${keywords(figure)}).savefig("${figure.kind}.png", dpi=300)`] : []),
  ].join("\n");

// Unquoted, the command would read a level such as `a,b`, `1..2` or `1:2:3` as something else.
const listItem = (item) =>
  typeof item === "string" && /[,":]|\.\./.test(item) ? `"${item.replaceAll('"', '""')}"` : item;

function optionValue(value) {
  if (Array.isArray(value)) return value.map(listItem).join(",");
  return typeof value === "object" ? `${value.min ?? ""}..${value.max ?? ""}` : String(value);
}

const repeated = (flag) => (values) => [values].flat().flatMap((value) => [flag, value]);

// Fields whose option is not simply their name and their value.
const SPELLINGS = {
  covariates: repeated("--covariate"),
  cause: repeated("--cause"),
  predict: (patients) =>
    patients.flatMap((patient) => [
      "--predict",
      optionValue(Object.entries(patient).map((pair) => pair.join("="))),
    ]),
  subgroups: ({ effect, by }) => ["--subgroups", effect, ...repeated("--by")(by)],
};

function option([name, value]) {
  if (name in SPELLINGS) return SPELLINGS[name](value);
  const flag = `--${name.replaceAll("_", "-")}`;
  if (value === true) return [flag];
  if (typeof value !== "object" || Array.isArray(value)) return [flag, optionValue(value)];
  return Object.entries(value).flatMap(([key, item]) => [flag, `${key}=${optionValue(item)}`]);
}

const commandWords = (study, route, { query, figure }) => [
  route === "curves" ? "curve" : route,
  study.name,
  ...Object.entries(query).flatMap(option),
  ...(figure ? ["--plot", `${figure.kind}.png`] : []),
  ...Object.entries(figure ?? {}).flatMap(([name, value]) => option([`plot_${name}`, value])),
];

/** `shown()` gives the `query` that was answered, and the options of its `figure`. */
export const reproduction = (study, route, shown) =>
  live(
    () => Boolean(shown()),
    () => [
      note("Set PRIVSURV_TOKEN to your token first. The page’s address also opens this view."),
      copyable("Python", () => python(study, route, shown())),
      commandLines("Command", () => commandWords(study, route, shown())),
    ],
  );
