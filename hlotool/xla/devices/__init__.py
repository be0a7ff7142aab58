"""The devices and hosts that a program is compiled for."""
