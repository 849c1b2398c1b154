"""From a patient to standardised tensors, by what was fitted on the training patients.

All of it lives on the CPU, outside the network's ``state_dict``, so that no precision setting
rounds it and no strategy broadcasts it. Checkpoints keep it as plain tensors, lists and text.
"""
