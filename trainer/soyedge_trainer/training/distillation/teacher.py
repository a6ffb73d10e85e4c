"""A vision transformer, whose patch features are distillation targets for a small network."""

import numpy as np

from soyedge.errors import SoyedgeError
from soyedge.image.resize import resize_image

INPUT_SIZE = 224
_MEAN, _STD = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], np.float32)


class Teacher:
    """A pretrained vision transformer. `name` is a Hugging Face model or a local directory."""

    def __init__(self, name: str) -> None:
        try:
            import torch
            from transformers import AutoModel
        except ImportError as error:
            cause, remedy = "teacher= needs the teacher extra", 'run pip install ".[train,teacher]"'
            raise SoyedgeError(cause, remedy, parameters=["teacher"]) from error
        try:
            model = AutoModel.from_pretrained(name)
            self.grid_size = INPUT_SIZE // model.config.patch_size
        except (OSError, ValueError, AttributeError) as error:
            cause = f"can't load {name!r} as a vision transformer, such as facebook/dinov2-small"
            raise SoyedgeError(f"{cause}: {str(error).splitlines()[0]}") from error
        dtype = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
        self._model = model.eval().to("cuda" if torch.cuda.is_available() else "cpu", dtype)

    def extract_features(self, pixels: np.ndarray) -> np.ndarray:
        """Return (patches, 3 * hidden size) features from 1/3, 2/3 and all of the depth.

        Early layers keep the texture that distinguishes diseases, which the last layer discards.
        """
        import torch

        normalized = (resize_image(pixels, (INPUT_SIZE, INPUT_SIZE)) - _MEAN) / _STD
        batch = torch.from_numpy(normalized.transpose(2, 0, 1)[None])
        with torch.inference_mode():
            batch = batch.to(self._model.device, self._model.dtype)
            layers = self._model(pixel_values=batch, output_hidden_states=True).hidden_states
            depths = [(len(layers) - 1) * third // 3 for third in (1, 2, 3)]
            tokens = torch.stack([layers[depth][0, -(self.grid_size**2) :] for depth in depths], 1)
            tokens = torch.nn.functional.layer_norm(tokens.float(), tokens.shape[-1:])
        return tokens.flatten(1).cpu().numpy()
