"""The embedders of images. Each thread holds one decoded image at a time."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from confacq_stream import _threads as threads
from confacq_stream._arrays import Points
from confacq_stream._errors import InputError
from confacq_stream._extras import need_extra
from confacq_stream.features.embedding import hub
from confacq_stream.features.embedding.embedder import Embedder, of_length_one
from confacq_stream.features.pictures.cells import Picture

_GPU_BATCH = 16
_LONGEST = 8  # times the shorter side. Enlarging a whole strip of one pixel would take gigabytes.


class _ImageEmbedder(Embedder):
    side: int  # large images are decoded to at least this many pixels on their shorter side

    def fault(self, picture: Picture) -> str | None:
        try:
            self._image(picture)
        except InputError as error:
            return str(error)
        return None

    def _image(self, picture: Picture | None) -> Any:
        from confacq_stream.features.pictures.decoding import blank, decoded

        image = blank() if picture is None else decoded(picture, self.side)
        x, y = (max(0, side - _LONGEST * min(image.size)) // 2 for side in image.size)
        return image.crop((x, y, image.width - x, image.height - y)) if x or y else image


class Pixels(_ImageEmbedder):
    """It needs only Pillow, and no download. It knows colours and outlines, not what they show."""

    side, width, digest = 64, 12 * 12 * 3, "pixels-1"

    def embed(self, pictures: Sequence[Picture | None]) -> Points:
        return np.array(threads.each(self._vector, pictures), np.float32)

    def _vector(self, picture: Picture | None) -> Points:
        with suppress(InputError):
            # No pixel is exactly mid-grey, so no vector is zero.
            return of_length_one(np.ravel(self._image(picture).resize((12, 12))) - 127.5)
        return np.full(self.width, np.nan, np.float32)


class VisionModel(_ImageEmbedder):
    """A model of transformers, such as DINOv2, ViT, ResNet or the image half of CLIP."""

    def __init__(self, name: str) -> None:
        need_extra("images", "PIL", "torch", "transformers", by="embedding images")
        folder = hub.folder_with_weights(name)
        if not hub.has(folder, ["*processor_config.json"]):
            raise InputError(f"the embedder {name} is not for images: it has no image processor")

        import torch
        from transformers import AutoImageProcessor, AutoModel

        from confacq_stream.features.embedding import torch_use

        self._device = torch_use.device()
        self.batch = 1 if self._device == "cpu" else _GPU_BATCH
        with torch_use.loading(name):
            own_code = {"trust_remote_code": False}
            self._processor = AutoImageProcessor.from_pretrained(folder, backend="pil", **own_code)
            model, report = AutoModel.from_pretrained(
                folder, dtype=torch.float32, output_loading_info=True, **own_code
            )
            self._model = model.to(self._device)
            # A classifier's file has no pooling layer, and transformers fills one in at random.
            self._has_pooler = not any("pooler" in key for key in report["missing_keys"])
            self.side = 1
            blank = self._inputs(None)
            # Twice what the model sees, so that its own resizing sets the look of the image.
            self.side = 2 * max(blank["pixel_values"].shape[-2:])
            with torch_use.one_thread():
                self.width = len(self._run([blank])[0])
        self.digest = hub.model_digest(folder)

    def embed(self, pictures: Sequence[Picture | None]) -> Points:
        from confacq_stream.features.embedding import torch_use

        vectors = np.full((len(pictures), self.width), np.nan, np.float32)

        def embed_batch(start: int) -> None:
            inputs = {}
            for row in range(start, min(start + self.batch, len(pictures))):
                with suppress(InputError):
                    inputs[row] = self._inputs(pictures[row])
            if inputs:
                vectors[list(inputs)] = self._run(list(inputs.values()))

        with torch_use.one_thread():
            threads.each(embed_batch, range(0, len(pictures), self.batch))
        return vectors

    def _inputs(self, picture: Picture | None) -> Any:
        return self._processor(images=self._image(picture), return_tensors="pt")

    def _run(self, inputs: list[Any]) -> Points:
        """A batch is always full, since its size may change how sums are rounded."""
        import torch

        from confacq_stream.features.embedding import torch_use

        full = inputs + inputs[:1] * (self.batch - len(inputs))
        feed = {name: torch.cat([each[name] for each in full]).to(self._device) for name in full[0]}
        with torch_use.inferring():
            output = getattr(self._model, "get_image_features", self._model)(**feed)
        pooled = output.get("pooler_output") if self._has_pooler else None
        states = output.last_hidden_state[:, 0] if pooled is None else pooled
        return of_length_one(states[: len(inputs)].flatten(1).cpu().numpy())
