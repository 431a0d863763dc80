"""Tasks that are observed through pictures."""
