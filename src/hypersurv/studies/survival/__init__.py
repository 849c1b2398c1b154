"""Survival studies: cross-validation, baselines, scores and comparisons."""
