"""Physical robots: drivers, emulators, the guard and the robot actor.

This file imports nothing, so that `rollyard robot stop` starts in a few milliseconds.
"""
