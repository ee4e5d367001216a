// A list of covariates that the reader adds to and removes from, each with its own controls.

import { el, live } from "../dom.js";
import { covariateName } from "../format.js";
import { button } from "../widgets.js";

/** `chosen()` gives the names that have a row, and `controls(covariate)` builds one. */
export function picker({ label, covariates, chosen, most = Infinity, controls, add, remove }) {
  const isChosen = ({ name }) => chosen().includes(name);
  const left = () => covariates.filter((covariate) => !isChosen(covariate));

  function row(covariate) {
    const name = covariateName(covariate.name);
    function onRemove() {
      remove(covariate);
      menu.focus();
    }
    const remover = button("×", onRemove, { "aria-label": `Remove ${name}` });
    const heading = el("div.heading", el("h3", name), remover);
    return el("div.row", { role: "group", "aria-label": name }, heading, controls(covariate));
  }

  function onsubmit(event) {
    event.preventDefault();
    const index = covariates.findIndex(({ name }) => name === menu.value);
    add(covariates[index]);
    rows[index].querySelector("input")?.focus();
  }

  const option = ({ name }) => el("option", { value: name }, covariateName(name));
  const rows = covariates.map((covariate) => live(() => isChosen(covariate) && covariate, row));
  const menu = live(
    left,
    (offered) => [el("option", { value: "" }, "Choose…"), offered.map(option)],
    el("select", { required: true, "aria-label": label }),
  );
  const hidden = () => !left().length || chosen().length >= most;
  const adding = el("form.adding", { onsubmit, hidden }, menu, el("button", "Add"));
  return covariates.length > 0 && el("fieldset", el("legend", label), el("div.rows", rows, adding));
}
