"""Explanations of one patient's prediction."""
