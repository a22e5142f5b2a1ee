"""Real inputs for tuning, and others that tuning never sees."""

from collections.abc import Callable
from functools import partial

import numpy as np
from PIL import ImageOps

from bench import images, text
from bench.cache import REPOSITORY, Tensors

Split = tuple[list[Tensors], list[Tensors]]

TUNING_PICTURES = ("astronaut.png", "rocket.jpg", "camera.png", "brick.png", "hubble_deep_field.jpg", "coins.png")
UNSEEN_PICTURES = ("coffee.png", "chelsea.png", "motorcycle_left.png", "grass.png", "retina.jpg", "clock_motion.png")
CROPS = ((0.0, (0.5, 0.5)), (0.15, (0.0, 0.0)), (0.25, (1.0, 1.0)))  # The share cut from each edge, and the centre.


def crops(names: tuple[str, ...], *normalisation: tuple[float, ...]) -> list[Tensors]:
    pictures = [images.picture(name) for name in names]
    fitted = [ImageOps.fit(one, (224, 224), bleed=cut, centering=centre) for cut, centre in CROPS for one in pictures]
    return [{"pixel_values": images.to_tensor(one, *normalisation)} for one in fitted]


def pictures(*normalisation: tuple[float, ...]) -> Split:
    return crops(TUNING_PICTURES, *normalisation), crops(UNSEEN_PICTURES, *normalisation)


def passages(words_each: int, with_token_types: bool) -> Split:
    """The licence's text, cut up. Every third passage is kept from tuning."""
    words = (REPOSITORY / "LICENSE").read_text().split()
    starts = range(0, len(words) - words_each, words_each)
    inputs = [text.bert_inputs((" ".join(words[start : start + words_each]),)) for start in starts]
    if with_token_types:
        inputs = [{**one, "token_type_ids": np.zeros_like(one["input_ids"])} for one in inputs]
    return [one for index, one in enumerate(inputs) if index % 3], inputs[::3]


SAMPLES: dict[str, Callable[[], Split]] = {
    "resnet50": partial(pictures, images.IMAGENET_MEAN, images.IMAGENET_STD),
    "vit_base": pictures,
    "minilm": partial(passages, 50, True),
    "distilbert_sst2": partial(passages, 50, False),
}
