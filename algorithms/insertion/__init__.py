"""Controllers and learners for contact-rich insertion."""
