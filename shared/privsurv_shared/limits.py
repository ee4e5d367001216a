"""The stated limits. The client checks them before it draws, and the server when it receives."""

PROTOCOL_VERSION = 3
PROTOCOL_HEADER = "Privsurv-Protocol"  # The request header in which a client states its version.
DEFAULT_MAX_ALPHA = 3.0  # The default cap on one patient's total α.
BODY_BYTES = 256 * 2**20
SMALL_BODY_BYTES = 4 * 2**20  # Every request except a release, a manifest or a share.
SHARE_BODY_BYTES = 16 * 2**20  # The largest table, and a manifest of the most sites.
RECORDS_PER_RELEASE = 2_000_000
COUNTS_PER_TABLE = 200_000
# Over all the tables of a study, for a query that names `_site` or `_round`.
CELLS_BY_SOURCE, COUNTS_BY_SOURCE = 5_000_000, 100_000_000
TRUSTEES = 5
SITES_PER_ROUND = 5_000
ROUNDS_PER_STUDY = 1_000
INTERVALS = 5_000
CAUSES = 8
COVARIATES = 50
LEVELS = 200
MAGNITUDE = 1e15  # The maximum absolute value of a numeric covariate.
SMOOTHED_COVARIATES = 3
TIMES_PER_CURVE = 10_000
CURVES_PER_QUERY = 200
VALUES_PER_QUERY = 500_000  # Curves × times.
QUANTILES = 20
