"""Cross-validation, baselines, scores, prediction, explanation and encoder comparison."""
