"""What does a fit say in the analyst's terms? Ratios, and average marginal effects."""
