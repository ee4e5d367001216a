// Curves at many values of a covariate, as a heat map.

import { axis, isNarrow, plain, plot } from "./plot.js";

// Rows are equally tall whatever their values, so that a skewed covariate stays readable.
const figure = (chart, width) => ({
  data: [
    {
      type: "heatmap",
      x: chart.time,
      y: chart.values.map(String),
      z: chart.z,
      zmin: 0,
      zmax: 1,
      colorscale: "Viridis",
      colorbar: {
        title: { ...axis(chart.z_title).title, side: "right" },
        thickness: 12,
        outlinewidth: 0,
      },
      hoverongaps: false,
      hovertemplate: `${plain(chart.y_title)} %{y}, at %{x:.4~r}: <b>%{z:.3f}</b><extra></extra>`,
    },
  ],
  layout: {
    height: isNarrow(width) ? 380 : 480,
    margin: { t: 12, r: 12, b: 52, l: 48 },
    xaxis: axis(chart.x_title, { showgrid: false }),
    yaxis: axis(chart.y_title, { type: "category", nticks: 12, showgrid: false, automargin: true }),
  },
});

export const surfacePanel = (chart, width) => plot(chart, figure, width);
