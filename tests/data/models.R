# What R's survival package says of its own data sets. Each case holds the query that asks the same.
#     Rscript tests/data/models.R > tests/data/models.json
library(survival)
library(splines)

cohorts <- list(
  colon = with(subset(colon, etype == 2), data.frame(
    time, status, rx, sex, age, node4, extent, obstruct
  )),
  rotterdam = with(rotterdam, data.frame(
    time = dtime, status = death, year, age, size, grade, nodes, er, hormon, chemo
  )),
  # With gaps, which R drops only after it has placed a spline's knots.
  lung = with(lung, data.frame(
    time, status = status - 1, age, sex = factor(sex, 1:2, c("M", "F")), ecog = ph.ecog,
    loss = wt.loss, calories = meal.cal
  )),
  # On the scale of age in months, so that everyone enters late.
  mgus2 = with(mgus2, data.frame(
    entry = 12 * age, time = 12 * age + futime, status = death, sex, hgb
  ))
)
causes <- with(mgus2, data.frame(
  time = ifelse(pstat == 1, ptime, futime), age, sex,
  cause = factor(ifelse(pstat == 1, 1, 2 * death), 0:2, c("none", "progression", "death"))
))

# The tests read the patients from here too, since the data sets' licence is not ours.
if (identical(commandArgs(TRUE), "cohorts")) {
  frames <- c(cohorts, list(causes = transform(causes, status = as.integer(cause) - 1, cause = NULL)))
  describe <- function(frame) list(
    levels = lapply(Filter(is.factor, frame), levels), columns = as.list(frame)
  )
  cat(jsonlite::toJSON(lapply(frames, describe), digits = NA, na = "null"))
  quit()
}

cox <- function(rhs, data, lhs = "Surv(time, status)") {
  data$id <- if (is.null(data$id)) seq_len(nrow(data)) else data$id
  if (!is.null(data$entry)) lhs <- "Surv(entry, time, status)"
  coxph(as.formula(paste(lhs, "~", rhs)), data, id = id, ties = "breslow", robust = TRUE,
        model = TRUE, control = coxph.control(eps = 1e-11, iter.max = 50))
}
wald <- function(fit, which) {
  which <- which[!is.na(coef(fit)[which])]
  b <- coef(fit)[which]
  list(statistic = drop(b %*% solve(vcov(fit)[which, which], b)), df = length(which))
}
estimates <- function(fit) {
  kept <- !is.na(coef(fit))
  list(patients = fit$n, coefficients = I(unname(coef(fit)[kept])),
       covariance = unname(vcov(fit)[kept, kept, drop = FALSE]))
}

model <- function(cohort, formula) {
  fit <- cox(formula, cohorts[[cohort]])
  agreement <- concordance(fit)
  c(list(cohort = cohort, query = list(formula = formula, concordance = TRUE)), estimates(fit),
    list(tests = lapply(fit$assign, wald, fit = fit),
         concordance = agreement$concordance + c(0, -1, 1) * qnorm(0.975) * sqrt(agreement$var)))
}

drift <- function(cohort, formula) {
  table <- cox.zph(cox(formula, cohorts[[cohort]]))$table
  list(cohort = cohort, query = list(formula = formula), p = as.list(table[, "p"]),
       df = as.list(table[, "df"]))
}

periods <- function(cohort, formula, split_at) {
  data <- cohorts[[cohort]]
  x <- model.matrix(as.formula(paste("~", formula)), data)[, -1]
  long <- survSplit(Surv(time, status) ~ ., data, cut = split_at, episode = "period",
                    id = "id", start = "entry")
  long$x <- do.call(cbind, lapply(sort(unique(long$period)), \(k) x[long$id, ] * (long$period == k)))
  c(list(cohort = cohort, query = list(formula = formula, split_at = split_at)),
    estimates(cox("x", long))[-1])
}

predicted <- function(cohort, formula, patient, times) {
  curve <- summary(survfit(cox(formula, cohorts[[cohort]]), newdata = data.frame(patient)), times)
  list(cohort = cohort, query = list(formula = formula, predict = patient, times = times),
       survival = drop(curve$surv), se = drop(curve$std.err), lower = drop(curve$lower),
       upper = drop(curve$upper))
}

standardized <- function(cohort, formula, name, times) {
  data <- cohorts[[cohort]]
  fit <- cox(formula, data)
  mean_curve <- function(level) {
    data[[name]][] <- level
    at <- \(t) mean(exp(-predict(fit, transform(data, time = t), type = "expected")))
    sapply(times, at)
  }
  list(cohort = cohort, query = list(formula = formula, standardize = name, times = times),
       survival = lapply(sort(unique(data[[name]])), mean_curve))
}

subgroups <- function(cohort, effect, others, by) {
  one <- function(group) {
    data <- cohorts[[cohort]]
    data$group <- factor(eval(str2lang(group), data))
    within <- cox(paste(others, "+ group + group:", effect), data)
    crossed <- cox(paste(others, "+ group *", effect), data)
    wanted <- tail(within$assign, 1)[[1]]
    by_level <- order(rep_len(seq_len(nlevels(data$group)), length(wanted)))
    list(coefficients = unname(coef(within)[wanted][by_level]),
         se = unname(sqrt(diag(vcov(within)))[wanted][by_level]),
         interaction = wald(crossed, tail(crossed$assign, 1)[[1]]))
  }
  query <- list(formula = paste(effect, "+", others), subgroups = list(effect = effect, by = by))
  list(cohort = cohort, query = query, by = lapply(by, one))
}

spline <- function(values) {
  formula <- "hormon + ns(age, df = 4) + size"
  fit <- cox(formula, cohorts$rotterdam)
  rows <- data.frame(age = c(median(rotterdam$age), values), hormon = 0, size = rotterdam$size[1])
  x <- model.matrix(fit, rows)
  contrast <- sweep(x[-1, ], 2, x[1, ])
  margin <- qnorm(0.975) * sqrt(rowSums(contrast %*% vcov(fit) * contrast))
  centre <- drop(contrast %*% coef(fit))
  list(query = list(formula = formula), reference = rows$age[1], values = values,
       hazard_ratio = unname(exp(centre)), lower = unname(exp(centre - margin)),
       upper = unname(exp(centre + margin)))
}

follow_up <- function(data) {
  median <- quantile(survfit(Surv(time, 1 - status) ~ 1, data, robust = TRUE), 0.5)
  list(patients = nrow(data), events = sum(data$status), age_sd = sd(data$age),
       follow_up = unname(unlist(median)))
}

fine_gray <- local({
  long <- finegray(Surv(time, cause) ~ ., cbind(causes, id = seq_len(nrow(causes))))
  coxph(Surv(fgstart, fgstop, fgstatus) ~ age + sex, long, weights = fgwt, ties = "breslow")
})
patient <- data.frame(age = 70, sex = "F")

cat(jsonlite::toJSON(auto_unbox = TRUE, digits = 11, pretty = TRUE, list(
  made_with = paste("survival", packageVersion("survival")),
  models = list(
    model("rotterdam", "hormon + ns(age, df = 3) + log1p(nodes) + size + strata(grade)"),
    model("rotterdam", "ns(age, 5) + ns(log1p(er), 2) + ns(year, df = 1)"),
    model("rotterdam", "ns(age, knots = c(45, 60), Boundary.knots = c(35, 75)) + sqrt(nodes)"),
    model("rotterdam", "size * factor(grade) + I(age/10) + I((age - 50)^2/100)"),
    model("rotterdam", "(hormon + chemo + size)^2 - hormon:chemo + log(er + 1, base = 2)"),
    model("rotterdam", "size/log1p(nodes) + I(-er^0.5 + 2 * nodes > 3 & !chemo | hormon == 1)"),
    model("rotterdam", "age * strata(size) + pmin(nodes, 10) + strata(grade, chemo)"),
    model("colon", "rx * sex + ns(age, df = 3)"),
    model("colon", "ns(age, df = 2):rx + relevel(factor(extent), ref = \"3\")"),
    model("colon", "sex:relevel(rx, ref = \"Lev\") + obstruct + sex - 1"),
    model("colon", "rx:factor(sex) + I(rx != \"Obs\"):node4"),
    model("colon", "cut(age, c(30, 50, 65, 80)) + I(rx %in% c(\"Lev\", \"Obs\"))"),
    model("colon", "cut(age, c(18, 60, 85), right = FALSE, include.lowest = TRUE) * rx"),
    model("lung", "sex + ns(age, df = 3) + ns(loss, df = 2) + log(calories) + I(ecog >= 2)"),
    model("mgus2", "sex + ns(hgb, df = 2)")
  ),
  drift = list(drift("rotterdam", "er + age"), drift("lung", "age + loss")),
  periods = list(
    periods("rotterdam", "log1p(er) + size", c(730, 1826)), periods("colon", "rx + age", 365)
  ),
  predicted = list(
    predicted("colon", "rx * sex + ns(age, df = 3)", list(rx = "Lev", sex = 1, age = 60), c(365, 1826)),
    predicted("rotterdam", "age + log1p(nodes) + strata(size)",
              list(age = 45, nodes = 3, size = ">50"), c(1000, 3000))
  ),
  standardized = list(
    standardized("colon", "rx * node4 + age", "rx", c(365, 1826)),
    standardized("rotterdam", "hormon + log1p(nodes) + strata(grade)", "hormon", c(1000, 3000))
  ),
  subgroups = list(
    subgroups("colon", "rx", "age + node4", c("sex", "node4", "I(age >= 65)")),
    subgroups("rotterdam", "hormon", "log1p(nodes) + strata(grade)", c("size", "grade"))
  ),
  spline = spline(c(35, 50, 80)),
  summary = list(
    mgus2 = follow_up(transform(cohorts$mgus2, time = time - entry, age = 0))$follow_up,
    lung = follow_up(cohorts$lung), colon = lapply(split(cohorts$colon, ~rx), follow_up)
  ),
  causes = list(
    events = as.list(table(causes$cause))[-1],
    cause_specific = estimates(cox("age + sex", causes, "Surv(time, cause == 'progression')")),
    fine_gray = unname(coef(fine_gray)),
    incidence = 1 - summary(survfit(fine_gray, patient), c(120, 240))$surv
  )
)), "\n")
