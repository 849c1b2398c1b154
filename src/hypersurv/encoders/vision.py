"""A Hugging Face vision model as a function from tiles to features."""

import torch
import transformers
from torch import Tensor

from hypersurv.core.errors import InputError
from hypersurv.encoders.pretrained import best_device, fingerprint, load


class VisionEncoder:
    """Gives a transformer's class token, or a convolutional network's mean feature map.

    Tiles are normalised as the model's image processor says, and never cropped.
    """

    def __init__(self, name: str, device: str | None = None) -> None:
        self.device = best_device(device)
        model = load(transformers.AutoModel, name, dtype=torch.float32)
        self.model = getattr(model, "vision_model", model).to(self.device).eval()
        if self.model.main_input_name != "pixel_values":
            raise InputError(f"{name} is not a vision model.")
        try:
            processor, _ = transformers.ImageProcessingMixin.get_image_processor_dict(name)
        except OSError as error:
            raise InputError(
                f"{name} does not say how its images are normalised: {error}"
            ) from error
        self.mean, self.std = (
            torch.tensor(processor.get(key, default), device=self.device).view(-1, 1, 1)
            for key, default in (("image_mean", 0.0), ("image_std", 1.0))
        )
        self.identity = f"{name}@{fingerprint(self.model)}"

    def __call__(self, tiles: Tensor) -> Tensor:
        """Features of ``(tiles, 3, height, width)`` RGB values from 0 to 1."""
        try:
            states = self.model((tiles.to(self.device) - self.mean) / self.std).last_hidden_state
        except ValueError as error:
            raise InputError(
                f"The model refuses these tiles; choose another --tile. {error}"
            ) from error
        features: Tensor = states.mean(dim=(2, 3)) if states.ndim == 4 else states[:, 0]
        return features
