# Arguments: a folder with X.bin and y.bin; rows, columns, alpha, inclusion, iterations, runs, adaptive cutoff.
# Writes a row for each run: its CPU seconds, and then each column's share of the draws after the first fifth.
suppressMessages(library(BoomSpikeSlab))
given <- commandArgs(TRUE)
folder <- given[1]
numbers <- as.list(setNames(as.numeric(given[-1]), c("n", "p", "alpha", "inclusion", "iterations", "runs", "cutoff")))
attach(numbers)
X <- matrix(readBin(file.path(folder, "X.bin"), "double", n * p), n, p, byrow = TRUE)
y <- readBin(file.path(folder, "y.bin"), "double", n)
prior <- SpikeSlabPriorDirect(
  rep(0, p + 1), diag(c(1e-8, rep(alpha, p))), c(1, rep(inclusion, p)), prior.df = 0.01, sigma.guess = 1
)
rows <- sapply(seq_len(runs), function(seed) {
  seconds <- system.time(fit <- lm.spike(
    y ~ X, niter = iterations, prior = prior, ping = 0, seed = seed, model.options = SsvsOptions(adaptive.cutoff = cutoff)
  ))
  c(seconds[[1]] + seconds[[2]], colMeans(fit$beta[-seq_len(iterations / 5), -1] != 0))
})
writeBin(as.vector(rows), file.path(folder, "found.bin"))
