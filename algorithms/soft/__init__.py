"""Controllers for soft continuum arms."""
