"""Whole jobs on files, as functions that return typed results and print nothing."""
