"""Plots and pages, from stored runs alone."""
