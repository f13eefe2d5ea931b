"""Compilation of kernels to machine code, and the on-disk code cache."""
