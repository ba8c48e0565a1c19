# Fits brms formulas on stanlite and on CmdStan. It compares their estimates, and the time from the call of
# brm to the fit, compilation included: wall time, and CPU time with that of all child processes.
#
#   Rscript benchmarks/brms.R --stanlite=DIRECTORY --cmdstan=DIRECTORY [--only=NAME,NAME] [--cores=4]
#   Rscript benchmarks/brms.R --stanlite=DIRECTORY --skip-cmdstan
#
# `stanlite install-cmdstan` creates the first directory. In the second, run `make build` with and without
# STAN_THREADS=true, so that no fit pays for main.o or the precompiled header. The status is 1 if a fit or a
# method fails, or if a posterior mean or standard deviation differs by more than MAX_Z_SCORE Monte Carlo
# standard errors.

suppressMessages(library(brms))
MAX_Z_SCORE <- 4.5

flags <- commandArgs(trailingOnly = TRUE)
if (length(unknown <- grep("^--((stanlite|cmdstan|only|cores)=.+|skip-cmdstan)$", flags, invert = TRUE))) {
  stop("unknown flag ", flags[unknown[1]])
}
get_flag <- function(name, default = stop("--", name, " is required")) {
  matches <- flags[startsWith(flags, paste0("--", name, "="))]
  if (length(matches)) sub("^[^=]*=", "", matches[1]) else default
}

simulate_data <- function(n = 200) {
  set.seed(1)
  data <- data.frame(x = rnorm(n), z = runif(n), g = gl(20, n / 20), h = gl(8, 1, n), time = seq_len(n))
  eta <- 0.6 * data$x + rnorm(20, sd = 0.7)[data$g]
  data$level <- ordered(sample(4, n, replace = TRUE))
  data$y <- 1 + eta + rnorm(n)
  data$y2 <- 0.5 * data$y + rnorm(n)
  data$curve <- sin(6 * data$z) + rnorm(n, sd = 0.4)
  data$decay <- 3 * exp(-2 * data$z) + rnorm(n, sd = 0.3)
  data$series <- as.numeric(arima.sim(list(ar = 0.6), n)) + data$x
  data$binary <- rbinom(n, 1, plogis(eta))
  data$successes <- rbinom(n, 10, plogis(eta))
  data$count <- rnbinom(n, size = 4, mu = exp(1 + eta))
  data$inflated <- rpois(n, exp(1 + 0.5 * data$x)) * rbinom(n, 1, 0.7)
  data$positive <- rgamma(n, 3, 3 / exp(eta))
  data$hurdle <- data$positive * rbinom(n, 1, 0.8)
  data$censored <- rbinom(n, 1, 0.2)
  data$share <- rbeta(n, 8 * plogis(eta), 8 * plogis(-eta))
  data$rating <- cut(eta + rlogis(n), c(-Inf, -1, 0, 1.5, Inf), ordered_result = TRUE)
  data$choice <- factor(data$rating, labels = letters[1:4], ordered = FALSE)
  data
}

# The arguments of brm for each case.
CASES <- list(
  linear = list(y ~ x + z),
  student = list(y ~ x, family = student()),
  distributional = list(bf(y ~ x, sigma ~ z)),
  varying_slopes = list(y ~ x + (1 + x | g)),
  crossed_logistic = list(binary ~ x + (1 | g) + (1 | h), family = bernoulli()),
  binomial = list(successes | trials(10) ~ x + (1 | g), family = binomial()),
  threaded_poisson = list(count ~ x + (1 | g), family = poisson(), threads = threading(2)),
  negative_binomial = list(count ~ x + (1 | g), family = negbinomial()),
  zero_inflated = list(inflated ~ x, family = zero_inflated_poisson()),
  hurdle_lognormal = list(hurdle ~ x, family = hurdle_lognormal()),
  censored_weibull = list(positive | cens(censored) ~ x, family = weibull()),
  beta = list(share ~ x + (1 | g), family = Beta()),
  cumulative = list(rating ~ x, family = cumulative()),
  categorical = list(choice ~ x, family = categorical()),
  monotonic = list(y ~ x + mo(level)),
  spline = list(curve ~ s(z), control = list(adapt_delta = 0.95)),
  gaussian_process = list(curve ~ gp(z, k = 12, c = 5 / 4), control = list(adapt_delta = 0.95)),
  autoregressive = list(series ~ x + ar(time)),
  nonlinear = list(
    bf(decay ~ a * exp(-b * z), a + b ~ 1, nl = TRUE),
    prior = prior(normal(2, 2), nlpar = "a") + prior(normal(1, 2), nlpar = "b")
  ),
  multivariate = list(bf(mvbind(y, y2) ~ x) + set_rescor(TRUE))
)

# Returns the fit and its duration. No executable or compiled model of an earlier fit is reused.
fit_case <- function(arguments, installation) {
  suppressMessages(cmdstanr::set_cmdstan_path(installation))
  dir.create(directory <- tempfile())
  options(cmdstanr_write_stan_file_dir = directory)
  Sys.setenv(STANLITE_MODEL_CACHE = directory)
  shared <- list(data = DATA, backend = "cmdstanr", cores = CORE_COUNT, seed = 1, refresh = 0, silent = 2)
  times <- system.time(fit <- do_call(brm, c(arguments, shared)))
  list(fit = fit, wall = times[["elapsed"]], cpu = sum(times[names(times) != "elapsed"]))
}

check_methods <- function(fit) {
  updated <- update(fit, newdata = DATA[1:160, ], chains = 1, iter = 400, refresh = 0, silent = 2)
  stopifnot(
    all(is.finite(summary(fit)$fixed$Estimate)),
    is.finite(suppressWarnings(loo(fit))$estimates["elpd_loo", "Estimate"]),
    dim(posterior_predict(fit, ndraws = 20))[1:2] == c(20, nrow(DATA)),
    nobs(updated) == 160,
    ndraws(updated) == 200
  )
}

summarize_fit <- function(fit) {
  draws <- posterior::subset_draws(as_draws_array(fit), setdiff(variables(fit), "lp__"))
  stats::na.omit(posterior::summarise_draws(draws, "mean", "mcse_mean", "sd", "mcse_sd", "rhat", "ess_bulk"))
}

compute_max_z_score <- function(estimates, reference, statistic) {
  stopifnot(identical(estimates$variable, reference$variable))
  error <- paste0("mcse_", statistic)
  max(abs(estimates[[statistic]] - reference[[statistic]]) / sqrt(estimates[[error]]^2 + reference[[error]]^2))
}

run_case <- function(name) {
  is_reversed <- match(name, names(CASES)) %% 2 == 0  # each side runs first in half of the cases
  installations <- if (is_reversed) rev(INSTALLATIONS) else INSTALLATIONS
  results <- lapply(installations, fit_case, arguments = CASES[[name]])
  result <- results$stanlite
  suppressMessages(cmdstanr::set_cmdstan_path(INSTALLATIONS[["stanlite"]]))
  check_methods(result$fit)
  estimates <- summarize_fit(result$fit)
  row <- data.frame(
    name, wall = result$wall, cpu = result$cpu, rhat = max(estimates$rhat), ess = min(estimates$ess_bulk)
  )
  if (!is.null(results$cmdstan)) {
    reference <- summarize_fit(results$cmdstan$fit)
    row <- cbind(
      row,
      cmdstan_wall = results$cmdstan$wall, cmdstan_cpu = results$cmdstan$cpu,
      cmdstan_rhat = max(reference$rhat), cmdstan_ess = min(reference$ess_bulk),
      z_mean = compute_max_z_score(estimates, reference, "mean"),
      z_sd = compute_max_z_score(estimates, reference, "sd")
    )
  }
  message(paste(names(row), format(row, digits = 4), sep = "=", collapse = " "))
  row
}

DATA <- simulate_data()
CORE_COUNT <- as.integer(get_flag("cores", 4))
INSTALLATIONS <- c(stanlite = get_flag("stanlite"), cmdstan = if (!"--skip-cmdstan" %in% flags) get_flag("cmdstan"))
selected <- strsplit(get_flag("only", paste(names(CASES), collapse = ",")), ",")[[1]]
stopifnot(dir.exists(INSTALLATIONS), selected %in% names(CASES))

# An untimed fit loads the R packages, and compiles stanlite's sampler, which CmdStan's `make build` matches.
invisible(fit_case(list(y ~ 1), INSTALLATIONS[["stanlite"]]))
rows <- lapply(selected, function(name) {
  tryCatch(run_case(name), error = function(error) message(name, " failed: ", conditionMessage(error)))
})
results <- do.call(rbind, rows)
print(results, digits = 4, row.names = FALSE)
for (clock in if ("cmdstan" %in% names(INSTALLATIONS)) c("wall", "cpu")) {
  speedups <- results[[paste0("cmdstan_", clock)]] / results[[clock]]
  cat("Geometric mean of the speedups in", clock, "time:", format(exp(mean(log(speedups))), digits = 3), "\n")
}
has_mismatch <- any(c(results$z_mean, results$z_sd) > MAX_Z_SCORE)
quit(status = as.integer(NROW(results) < length(selected) || has_mismatch))
