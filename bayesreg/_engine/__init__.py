"""One model as arrays, with its mode and its draws. Nothing here asks a prior or a likelihood for its name."""
