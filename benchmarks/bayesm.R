# bayesm's hierarchical multinomial logit with one normal component and its default priors.
# Usage: Rscript bayesm.R INPUT.csv OUTPUT.csv TERM...
# It writes the population's means and sds for the second half of 20,000 iterations.
arguments <- commandArgs(trailingOnly = TRUE)
frame <- read.csv(arguments[1])
terms <- arguments[-(1:2)]
individuals <- lapply(split(frame, frame$person), function(rows) {
  list(y = rows$concept[rows$chosen == 1], X = as.matrix(rows[terms]))
})
set.seed(1)
fit <- bayesm::rhierMnlRwMixture(
  Data = list(p = max(frame$concept), lgtdata = unname(individuals)),
  Prior = list(ncomp = 1),
  Mcmc = list(R = 20000, keep = 5, nprint = 0)
)
draws <- t(sapply(tail(fit$nmix$compdraw, 2000), function(components) {
  c(components[[1]]$mu, sqrt(colSums(solve(components[[1]]$rooti)^2)))
}))
colnames(draws) <- c(terms, sprintf("sd(%s|person)", terms))
write.csv(draws, arguments[2], row.names = FALSE)
