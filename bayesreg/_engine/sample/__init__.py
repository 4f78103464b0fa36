"""Drawing from posteriors: exactly where they are conjugate, by compiled chains elsewhere, or with PyMC."""
