"""Byte-accurate stand-ins for the devices, each in a process of its own."""
