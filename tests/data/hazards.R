# Writes hazards.csv, a simulated cohort, and hazards.json, R's answers on it, to this folder.
# It has tied times, two causes, late entry, strata, and an effect that fades with time.
library(survival)
library(cmprsk)
set.seed(14)
n <- 400
d <- data.frame(age = round(runif(n, 40, 80)), arm = rbinom(n, 1, 0.5), site = sample(0:2, n, TRUE))
first <- rweibull(n, 0.8 + 0.7 * d$arm, 40 * exp(-0.03 * (d$age - 60) - 0.2 * d$site))
second <- rexp(n, 0.012 * exp(0.3 * d$arm))
last_seen <- runif(n, 5, 60 + 40 * d$arm)
d$time <- ceiling(pmin(first, second, last_seen))
d$status <- ifelse(last_seen < pmin(first, second), 0, ifelse(first < second, 1, 2))
d$entry <- floor(d$time * runif(n) * (runif(n) < 0.5))
write.csv(d, "hazards.csv", row.names = FALSE, quote = FALSE)
d$id <- seq_len(n)
times <- c(0.5, 10, 20.5, 30)

cox <- function(formula, data = d, ...) {
  environment(formula) <- environment()
  eval(bquote(coxph(.(formula), data, ties = "breslow", cluster = id, model = TRUE, eps = 1e-11, ..(list(...))), splice = TRUE))
}
described <- function(fit) list(coefficients = unname(coef(fit)), covariance = unname(vcov(fit)))
curve <- function(fit, patient) {
  s <- summary(survfit(fit, patient, ctype = 1), times, extend = TRUE)
  list(survival = s$surv, se = s$std.err)
}
whole <- function(formula) {
  fit <- cox(formula)
  c <- concordance(fit)
  everyone <- transform(d, arm = 1)
  c(described(fit), list(
    concordance = c(c$concordance, sqrt(c$var)),
    drift = unname(cox.zph(fit)$table[, "p"]),
    predicted = curve(fit, data.frame(age = 70, arm = 1, site = 1)),
    standardized = rowMeans(matrix(curve(fit, everyone)$survival, length(times)))
  ))
}
test <- function(formula) {
  s <- survdiff(formula, d)
  list(observed = rowSums(as.matrix(s$obs)), expected = rowSums(as.matrix(s$exp)), variance = s$var)
}

periods <- survSplit(Surv(time, status > 0) ~ age + arm + site + id, d, cut = 15, episode = "period", event = "died")
for (k in 1:2) for (name in c("age", "arm")) periods[[paste0(name, k)]] <- periods[[name]] * (periods$period == k)

# survdiff has no late entry, so each risk set is a stratum of its own.
risk_sets <- subset(merge(d, data.frame(u = unique(d$time))), entry < u & u <= time)

d$cause <- factor(d$status)
stayed <- finegray(Surv(time, cause) ~ age + arm + site + id, d, etype = "1")
fine_gray <- cox(Surv(fgstart, fgstop, fgstatus) ~ age + arm, stayed, weights = stayed$fgwt)
# cuminc keeps Gray's scores to itself. A group's weight in them is Y(u)(1 - F(u-))/S(u-).
u <- sort(unique(d$time))
weight <- sapply(split(d, d$site), function(group) {
  before <- summary(survfit(Surv(time, cause) ~ 1, group), u - 0.5, extend = TRUE)
  at_risk <- colSums(outer(group$time, u, ">="))
  ifelse(at_risk > 0, at_risk * (1 - before$pstate[, 2]) / before$pstate[, 1], 0)
})
events <- with(d, tapply(status == 1, list(time, site), sum, default = 0))

answers <- list(
  times = times,
  plain = whole(Surv(time, status > 0) ~ age + arm),
  strata = whole(Surv(time, status == 1) ~ age + arm + strata(site)),
  late_entry = whole(Surv(entry, time, status == 1) ~ age + arm + strata(site)),
  periods = described(cox(Surv(tstart, time, died) ~ age1 + arm1 + age2 + arm2 + strata(site), periods)),
  fine_gray = c(described(fine_gray), list(predicted = curve(fine_gray, data.frame(age = 70, arm = 1)))),
  fine_gray_strata = described(cox(Surv(fgstart, fgstop, fgstatus) ~ age + arm + strata(site), stayed, weights = stayed$fgwt)),
  logrank = test(Surv(time, status == 2) ~ site + strata(arm)),
  logrank_late_entry = survdiff(Surv(u, time == u & status > 0) ~ site + strata(u, arm), risk_sets)$chisq,
  gray = list(
    scores = unname(colSums(events - weight / rowSums(weight) * rowSums(events))),
    statistic = cuminc(d$time, d$status, d$site)$Tests["1", "stat"],
    stratified = cuminc(d$time, d$status, d$site, d$arm)$Tests["1", "stat"]
  )
)
jsonlite::write_json(answers, "hazards.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
