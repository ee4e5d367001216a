// A number that a study releases only in ranges between its `edges`.

const PERCENTILE_COUNT = 101;
const MIN_SMOOTHED_RANGES = 3;

/**
 * Returns the ranges' names, as the server spells them.
 *
 * @param {number[]} edges
 */
export const formatRanges = (edges) =>
  edges.slice(1).map((high, i) => `${edges[i]} to ${i < edges.length - 2 ? "<" : ""}${high}`);

/**
 * Whether a kernel can smooth over the covariate's ranges.
 *
 * @param {{ edges?: number[] | null }} covariate
 */
export const hasSeveralRanges = ({ edges }) => (edges?.length ?? 0) - 1 >= MIN_SMOOTHED_RANGES;

/** @param {number[]} edges */
const computeMidpoints = (edges) => edges.slice(1).map((high, i) => (edges[i] + high) / 2);

/**
 * Returns the slider's limits and default. At `min`, any value has a midpoint within the bandwidth.
 * At `initial`, about five ranges of median width have weight.
 *
 * @param {number[]} edges
 */
export function computeBandwidthLimits(edges) {
  const widths = edges
    .slice(1)
    .map((high, i) => high - edges[i])
    .toSorted((a, b) => a - b);
  const [median, widest] = [widths[(widths.length - 1) >> 1], Math.max(...widths)];
  /** @param {number} value */
  const round = (value) => Number(value.toPrecision(3));
  const min = round(0.6 * widest);
  const initial = Math.max(min, round(2.5 * median));
  return { min, initial, max: Math.max(initial, round(Math.max(...edges) - edges[0])) };
}

/**
 * Returns round values in place of percentiles, which a table lacks. They run from the first
 * selected range's midpoint to the last one's, with equally many between each two.
 *
 * @param {number[]} edges
 * @param {string[]} selectedRanges A filter's range names. An empty list selects all.
 */
export function interpolateMidpoints(edges, selectedRanges) {
  const [names, all] = [formatRanges(edges), computeMidpoints(edges)];
  const selected = all.filter((_, i) => selectedRanges.includes(names[i]));
  const midpoints = selected.length ? selected : all;
  const lastIndex = midpoints.length - 1;
  return Array.from({ length: PERCENTILE_COUNT }, (_, percent) => {
    const position = (percent * lastIndex) / (PERCENTILE_COUNT - 1);
    const [low, high] = [midpoints[Math.floor(position)], midpoints[Math.ceil(position)]];
    if (low === high) return low;
    const unit = 10 ** Math.floor(Math.log10((high - low) / 2));
    const value = Math.round((low + (position % 1) * (high - low)) / unit) * unit;
    return Math.min(Math.max(Number(value.toPrecision(14)), low), high);
  });
}
