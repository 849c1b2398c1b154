"""The BSS study of slide encoders."""
