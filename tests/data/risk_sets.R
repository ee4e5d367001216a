# Writes R's answers for several causes and for late entry, on cohorts of the survival package.
# The tests read the same cohorts from R, through benchmarks/cohorts.py.
library(survival)
m <- transform(mgus2, time = ifelse(pstat == 1, ptime, futime),
               event = factor(ifelse(pstat == 1, 1, 2 * death), 0:2, c("none", "progression", "death")),
               entry = 12 * age, kernel = pmax(1 - ((age - 70) / 10)^2, 0), id = seq_along(age))

incidence <- function(query, fit, times) {
  k <- findInterval(times, fit$time)
  do.call(rbind, lapply(2:3, function(j) data.frame(
    query, cause = fit$states[j], time = times, incidence = fit$pstate[k, j], incidence_se = fit$std.err[k, j],
    survival = fit$pstate[k, 1], survival_se = fit$std.err[k, 1], cumulative_hazard = fit$cumhaz[k, j - 1])))
}
months <- c(12, 60, 120, 240); ages <- 12 * c(65, 75, 85, 95)
write.csv(rbind(
  incidence("all", survfit(Surv(time, event) ~ 1, m), months),
  incidence("women", survfit(Surv(time, event) ~ 1, subset(m, sex == "F")), months),
  incidence("at age 70", survfit(Surv(time, event) ~ 1, subset(m, kernel > 0), weights = kernel), months),
  incidence("from 6", survfit(Surv(time, event) ~ 1, subset(m, time >= 6)), months),
  incidence("late entry", survfit(Surv(entry, entry + time, event) ~ 1, subset(m, entry + time >= 720), id = id), ages)
), "incidence.csv", row.names = FALSE, quote = FALSE)

late <- function(query, d) {
  fit <- survfit(Surv(entry, entry + futime, death) ~ 1, d, id = id, robust = TRUE, start.time = 720)
  k <- findInterval(ages, fit$time)
  table <- summary(fit, rmean = 1080)$table
  data.frame(query, time = ages, at_risk = sapply(ages, function(t) sum(d$entry < t & d$entry + d$futime >= t)),
             survival = fit$surv[k], survival_se = summary(fit, ages)$std.err, cumulative_hazard = fit$cumhaz[k],
             cumulative_hazard_se = fit$std.chaz[k], median = table[["median"]], mean = table[["rmean"]])
}
write.csv(rbind(late("all", m), late("women", subset(m, sex == "F"))), "late_entry.csv", row.names = FALSE, quote = FALSE)
