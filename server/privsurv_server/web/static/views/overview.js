// Who is in the study, by group as a paper's first table, and what privacy costs.

import { address } from "../address.js";
import { filters, where } from "../controls/filters.js";
import { createGroupingControls } from "../controls/grouping.js";
import { given } from "../controls/settings.js";
import { analysis, explorer, reportCard } from "../explorer.js";
import { closedNotice } from "./releases.js";

export function overviewView(context) {
  const query = () => ({ ...given({ by: address.get("by"), where: where() }) });
  const controls = [createGroupingControls(context), filters(context)];
  const summary = reportCard(context, analysis(context, "summary", { query }));
  return explorer(context, controls, closedNotice(context), summary);
}
