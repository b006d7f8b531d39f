"""Builds the contenders, runs them in rounds, and reports."""
