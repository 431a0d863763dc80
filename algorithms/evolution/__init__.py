"""ARS and CMA-ES."""
