"""Says what a photograph shows, with an ImageNet classifier such as the ResNet-50 that `./dev zoo resnet50` exports."""

import argparse
from pathlib import Path

import fractile
import numpy as np
from PIL import Image, ImageOps

SIZE = (224, 224)
MEAN = (0.485, 0.456, 0.406)
DEVIATION = (0.229, 0.224, 0.225)
SHOWN = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file that takes 1x3x224x224 and gives a logit per class")
    parser.add_argument("photograph", type=Path)
    parser.add_argument("--labels", type=Path, help="the names of the classes, one per line")
    options = parser.parse_args()

    image = ImageOps.fit(ImageOps.exif_transpose(Image.open(options.photograph)).convert("RGB"), SIZE)
    pixels = ((np.asarray(image) / 255 - MEAN) / DEVIATION).astype(np.float32)

    session = fractile.Session(options.model)
    outputs = session.run({session.inputs[0].name: pixels.transpose(2, 0, 1)[np.newaxis]})
    logits = outputs[session.outputs[0].name].ravel()

    odds = np.exp(logits - logits.max())
    labels = options.labels.read_text().splitlines() if options.labels else None
    for index in np.argsort(-odds)[:SHOWN]:
        print(f"{odds[index] / odds.sum():6.1%}  {labels[index] if labels else f'class {index}'}")


if __name__ == "__main__":
    main()
