# Runs every method of cmdstanr, and checks the results against closed forms.
#
#   Rscript benchmarks/cmdstanr.R DIRECTORY
#
# `stanlite install-cmdstan` creates the directory. The status is 1 if a check fails.

suppressMessages(library(cmdstanr))
suppressMessages(set_cmdstan_path(commandArgs(trailingOnly = TRUE)[1]))

# The posterior of theta is Beta(3, 9), and x[i, j] is normal with the mean 10 * i + j.
PROGRAM <- "
functions { real compute_odds(real p) { return p / (1 - p); } }
data { int N; array[N] int<lower=0, upper=1> y; }
parameters { real<lower=0, upper=1> theta; matrix[2, 3] x; }
model {
  y ~ bernoulli(theta);  // with a uniform prior
  for (i in 1:2) for (j in 1:3) x[i, j] ~ normal(10 * i + j, 1);
}
generated quantities { real odds = compute_odds(theta), noise = normal_rng(0, 1); }
"
DATA <- list(N = 10, y = c(0, 1, 0, 0, 0, 0, 0, 0, 0, 1))
MEANS <- outer(c(10, 20), 1:3, "+")

# A quarter of the mass is near -3, and the rest near 3. The generated quantities fail for 1 draw in 10.
BIMODAL_PROGRAM <- "
parameters { vector[3] x; }
model { target += log_mix(0.25, normal_lpdf(x | -3, 0.2), normal_lpdf(x | 3, 0.1)); }
generated quantities { real other = 1; if (bernoulli_rng(0.1)) reject(\"other = 1, # invalid\"); }
"

is_near <- function(actual, expected, tolerance) all(abs(actual - expected) < tolerance)
get_column <- function(fit, name) as.numeric(fit$draws(name))
get_error <- function(expression) tryCatch(expression, error = function(x) paste(conditionMessage(x), x$stderr))

check_needs_cpp <- function(expression) stopifnot(grepl("generates no C++", get_error(expression), fixed = TRUE))

check_means <- function(fit, theta = 0.25) {
  means <- colMeans(fit$draws("x", format = "matrix"))
  stopifnot(is_near(means, as.numeric(MEANS), 0.3), is_near(mean(get_column(fit, "theta")), theta, 0.04))
}

check_generated <- function(generated) {
  theta <- get_column(FIT, "theta")
  stopifnot(
    is_near(get_column(generated, "odds"), theta / (1 - theta), 1e-6),
    !anyDuplicated(get_column(generated, "noise"))
  )
}

CHECKS <- list(
  sample = function() {
    check_means(FIT)
    stopifnot(!anyDuplicated(get_column(FIT, "noise")), FIT$summary("theta")$rhat < 1.01, FIT$time()$total > 0)
  },
  restart = function() {
    fit <- MODEL$sample(
      DATA, chains = 1, seed = 1, init = FIT, iter_warmup = 10, save_warmup = TRUE, thin = 2, adapt_engaged = FALSE,
      inv_metric = FIT$inv_metric(matrix = FALSE)[[1]], step_size = 0.5
    )
    check_means(fit)
    stopifnot(dim(fit$draws(inc_warmup = TRUE))[1] == 505, fit$sampler_diagnostics()[, , "stepsize__"] == 0.5)
  },
  dense_metric = function() {
    fit <- MODEL$sample(DATA, chains = 1, seed = 1, metric = "dense_e")
    stopifnot(is_near(fit$inv_metric()[[1]][-1, -1], diag(6), 0.3))
  },
  fixed_param = function() {
    fit <- MODEL$sample(DATA, chains = 1, fixed_param = TRUE, init = list(list(theta = 0.5, x = MEANS)))
    check_means(fit, 0.5)
  },
  modes = function() {
    fit <- cmdstan_model(write_stan_file(BIMODAL_PROGRAM))$sample(seed = 1)
    stopifnot(is_near(apply(fit$draws("x[1]") < 0, 2, mean), 0.25, 0.08), anyNA(fit$draws("other")))
  },
  optimize = function() {
    stopifnot(
      is_near(MODEL$optimize(DATA, seed = 1)$mle(c("theta", "x")), c(0.2, MEANS), 1e-4),
      is_near(MODEL$optimize(DATA, seed = 1, jacobian = TRUE)$mle("theta"), 0.25, 1e-4)
    )
  },
  laplace = function() check_means(MODEL$laplace(DATA, seed = 1)),
  variational = function() check_means(MODEL$variational(DATA, seed = 1)),
  pathfinder = function() check_means(MODEL$pathfinder(DATA, seed = 1)),
  generate_quantities = function() check_generated(MODEL$generate_quantities(FIT, DATA, seed = 2)),
  generate_from_draws = function() check_generated(MODEL$generate_quantities(FIT$draws(), DATA, seed = 2)),
  diagnose = function() {
    gradients <- MODEL$diagnose(DATA, init = list(list(theta = 0.5, x = MEANS + 1)))$gradients()
    stopifnot(is_near(gradients$model, c(-3, rep(-1, 6)), 1e-6))
  },
  cmdstan_summary = function() stopifnot(grepl("theta", FIT$cmdstan_summary()$stdout)),
  cmdstan_diagnose = function() stopifnot(grepl("no problems detected", FIT$cmdstan_diagnose()$stdout)),
  variables = function() stopifnot(MODEL$variables()$parameters$x$dimensions == 2),
  check_syntax = function() stopifnot(MODEL$check_syntax()),
  format = function() stopifnot(any(grepl("// with a uniform prior", capture.output(MODEL$format())))),
  expose_functions = function() check_needs_cpp(MODEL$expose_functions()),
  init_model_methods = function() check_needs_cpp(FIT$init_model_methods())
)

run_quietly <- function(expression) {
  capture.output(invisible(suppressMessages(expression)))
  invisible(NULL)
}

run_check <- function(name) {
  message <- get_error(run_quietly(CHECKS[[name]]()))
  cat(name, if (length(message)) paste("FAILED:", message) else "passed", "\n")
  !length(message)
}

run_quietly(MODEL <- cmdstan_model(write_stan_file(PROGRAM)))
run_quietly(FIT <- MODEL$sample(DATA, chains = 2, parallel_chains = 2, seed = 1))
quit(status = as.integer(!all(vapply(names(CHECKS), run_check, logical(1)))))
