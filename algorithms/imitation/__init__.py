"""Learning from prior knowledge: demonstrations, experts and base controllers."""
