# Effective draws per second of the R package stochvol, with the priors of latent/stochastic-volatility.
# It runs 4 chains of its default length. The rate is the least bulk ESS over the parameters
# and every fourth log variance, divided by the CPU time of the call.
#
#     Rscript benchmarks/stochvol.R benchmarks/latent/stochastic-volatility/data.json

y <- jsonlite::fromJSON(commandArgs(trailingOnly = TRUE)[1])$y
set.seed(1)
seconds <- system.time(
  fit <- stochvol::svsample(
    y, priormu = c(0, 5), priorphi = c(1, 1), priorsigma = 1, quiet = TRUE, thinlatent = 10, n_chains = 4
  )
)[["user.self"]]

compute_ess <- function(column, chains) posterior::ess_bulk(sapply(chains, function(x) x[, column]))
ess <- c(
  sapply(c("mu", "phi", "sigma"), compute_ess, fit$para),
  sapply(seq(1, length(y), 4), compute_ess, fit$latent)
)
cat(sprintf("stochvol %s: ESS %.0f in %.1f s, or %.1f a second\n", packageVersion("stochvol"), min(ess), seconds, min(ess) / seconds))
