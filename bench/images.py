"""Real pictures, from scikit-image's data, prepared as each vision model expects."""

import io

import numpy as np
from PIL import Image, ImageOps

from bench.cache import Array, Tensors, wheel_file

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
ESPRESSO_CLASS = 967  # What the photograph shows, among ImageNet's classes.


def picture(name: str) -> Image.Image:
    return Image.open(io.BytesIO(wheel_file("scikit-image==0.26.0", f"skimage/data/{name}"))).convert("RGB")


def to_tensor(image: Image.Image, mean: float | tuple[float, ...] = 0.5, std: float | tuple[float, ...] = 0.5) -> Array:
    pixels = (np.asarray(image) / 255 - mean) / std
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[np.newaxis], dtype=np.float32)


def photograph(width: int, height: int) -> Image.Image:
    """A cup of espresso."""
    return ImageOps.fit(picture("coffee.png"), (width, height))


def imagenet_inputs() -> Tensors:
    return {"pixel_values": to_tensor(photograph(224, 224), IMAGENET_MEAN, IMAGENET_STD)}


def vit_inputs() -> Tensors:
    return {"pixel_values": to_tensor(photograph(224, 224))}


def detr_inputs() -> Tensors:
    return {"pixel_values": to_tensor(photograph(480, 320), IMAGENET_MEAN, IMAGENET_STD)}


def page_inputs() -> Tensors:
    """A scanned page, for text detection."""
    return {"x": to_tensor(picture("page.png").resize((768, 384)))}


def heading_inputs(width: int) -> Tensors:
    """The page's heading, for the models that read one line of text."""
    return {"x": to_tensor(picture("page.png").crop((0, 8, 300, 38)).resize((width, 48)))}
