"""Low-dimensional tasks that give their cost as a function of the state."""
