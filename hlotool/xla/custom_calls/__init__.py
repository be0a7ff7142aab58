"""Hands generated kernels to XLA, and checks them on a device."""
