// Numbers and names outside results. The server's report has those inside them.

const SITE = "_site";
const ROUND = "_round";

/** The name by which a query groups or filters the sources of the data. */
export const getSourceColumn = ({ capabilities }) => (capabilities.rounds ? ROUND : SITE);

const formatter = (options) => new Intl.NumberFormat("en-US", options).format;

export const count = formatter({ maximumFractionDigits: 0 });
export const brief = formatter({
  maximumSignificantDigits: 3,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});

export const date = (text) =>
  new Date(text).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });

export const covariateName = (name) => ([SITE, ROUND].includes(name) ? name.slice(1) : name);

/** Covariates as the options of a menu. */
export const asOptions = (covariates) => covariates.map(({ name }) => [name, covariateName(name)]);
