"""Compiled loops over subjects: arrays in, arrays out."""
