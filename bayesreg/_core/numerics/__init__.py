"""Array tools that know nothing of priors or likelihoods."""
