"""What every layer uses: errors, limits, printing, workers, and the base of priors and likelihoods."""
