# What R makes of the true data, for the tests of table studies without noise. It prints JSON.
library(survival)

# A row for each patient and each interval that they count in. A censoring goes to the nearest edge.
periods <- function(d, edges) {
  middles <- (edges[-1] + edges[-length(edges)]) / 2
  d$died <- d$died == 1 & d$days <= max(edges)
  last <- ifelse(d$died, findInterval(d$days, edges, left.open = TRUE),
                 findInterval(d$days, middles, left.open = TRUE))
  d$id <- seq_len(nrow(d))
  long <- d[rep(d$id, last), ]
  long$k <- sequence(last)
  long$y <- long$died & long$k == last[long$id]
  long
}
cloglog <- function(formula, long) {
  glm(formula, binomial("cloglog"), long, control = list(epsilon = 1e-15, maxit = 200))
}
covariates <- function(fit) coef(fit)[!grepl("factor", names(coef(fit)))]

lung <- na.omit(with(lung, data.frame(days = time, died = status - 1, sex = sex - 1,
                                      ecog = pmin(ph.ecog, 2))))
long <- periods(lung, c(0, 100, 200, 300, 450, 700))
long$grade <- factor(long$ecog)
fit <- cloglog(y ~ 0 + factor(k) + sex + grade, long)
survival_of <- function(rows) {
  hazards <- sapply(1:5, function(k) exp(predict(fit, cbind(rows, k = k))))
  exp(-apply(rbind(hazards), 1, cumsum))
}
ends <- long[!duplicated(long$id, fromLast = TRUE), ]
ends$risk <- predict(fit, transform(ends, k = 1))
km <- survfit(Surv(days, died) ~ 1, lung, ctype = 2, stype = 1)
test <- survdiff(Surv(days, died) ~ ecog + strata(sex), lung)

mgus <- with(mgus2, data.frame(months = ifelse(pstat == 1, ptime, futime),
                               status = ifelse(pstat == 1, 1, 2 * death)))
incidence <- survfit(Surv(months, factor(status)) ~ 1, mgus)

cat(jsonlite::toJSON(digits = NA, list(
  lung = lung, mgus = mgus,
  km = list(survival = km$surv, se = km$surv * km$std.err, hazard = km$cumhaz),
  logrank = list(statistic = test$chisq, expected = rowSums(test$exp)),
  cox = covariates(fit),
  strata = covariates(cloglog(y ~ 0 + factor(10 * k + sex) + grade, long)),
  periods = covariates(cloglog(y ~ 0 + factor(k) + I(sex * (k <= 2)) + I(sex * (k > 2)), long)),
  predicted = c(survival_of(data.frame(sex = 1, grade = "2"))),
  standardized = rowMeans(survival_of(data.frame(sex = 1, grade = factor(lung$ecog)))),
  concordance = concordance(Surv(k, y) ~ risk, ends, reverse = TRUE)[c("concordance", "var")],
  incidence = list(value = incidence$pstate[, 2], se = incidence$std.err[, 2])
), dataframe = "columns"))
