"""Serial drivers: one file for each kind of servo controller."""
