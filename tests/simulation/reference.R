# R's estimates on two real cohorts, for simulations without noise. It prints JSON.
library(survival)

colon <- with(subset(survival::colon, etype == 2),
              data.frame(days = time, died = status, rx, sex, age, nodes))
km <- function(formula, data, times) summary(survfit(formula, data), times = times)$surv
breslow <- function(formula) {
  fit <- coxph(formula, colon, ties = "breslow", robust = TRUE)
  list(coefficients = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))), patients = fit$n)
}

# The same patients with every time on an edge, so that no rule for censorings changes a count.
edges <- c(365, 730, 1095, 1825)
grouped <- transform(colon, died = died * (days <= 1825),
                     k = pmin(findInterval(days, edges, left.open = TRUE) + 1, 4))
grouped$days <- edges[grouped$k]
grouped$middle <- c(34, 57.5, 77.5)[findInterval(grouped$age, c(50, 65)) + 1]
long <- grouped[rep(seq_len(nrow(grouped)), grouped$k), ]
long$period <- sequence(grouped$k)
cloglog <- glm(I(died & period == k) ~ 0 + factor(period) + rx + middle, binomial("cloglog"), long,
               control = list(epsilon = 1e-14))

risk <- Surv(days, died) ~ cut(nodes, c(-1, 1, 3, 99))
cat(jsonlite::toJSON(digits = NA, dataframe = "columns", na = "null", auto_unbox = TRUE, list(
  colon = colon,
  grouped = grouped,
  survival = km(Surv(days, died) ~ sex, colon, edges),
  cox = breslow(Surv(days, died) ~ rx + age),
  grouped_survival = km(Surv(days, died) ~ sex, grouped, edges),
  grouped_by_age = km(Surv(days, died) ~ I(age >= 65), grouped, edges),
  cloglog = unname(tail(coef(cloglog), 3)),
  midpoint = unname(coef(coxph(Surv(days, died) ~ rx + middle, grouped, ties = "breslow"))),
  risk_survival = km(risk, colon, edges),
  risk_test = survdiff(risk, colon)[c("chisq", "n")] |> lapply(as.vector),
  logic = lapply(c("I(nodes > 3 | sex == 1)", "I(nodes > 3 & sex == 1)", "I(nodes %in% c(1, 2))",
                   "I(age * !(nodes > 3 | sex == 1)) + nodes", "I(age * (nodes > 3 | sex == 1))"),
                 function(term) c(formula = term, breslow(reformulate(term, "Surv(days, died)"))))
)))
