"""Defaults that the command line shows in its help, kept apart so that it starts quickly."""

TEXT_ENCODER = "emilyalsentzer/Bio_ClinicalBERT"
SLIDE_ENCODER = "owkin/phikon"
REFINER = "Qwen/Qwen2-7B-Instruct"
TILE = 224
MAGNIFICATION = 20.0
TILE_BATCH = 32
TILE_WORKERS = 8
