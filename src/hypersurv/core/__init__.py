"""The types and helpers that every other room shares."""
