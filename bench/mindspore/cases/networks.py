"""Whole networks, and the kinds of file that MindSpore saves."""

from dataclasses import replace

from bench.mindspore.case import Case, Extent, f32, given, i32


def image_network(group: str, source: str, *shape: Extent) -> Case:
    return Case(group, source, (("x", f32(*shape, low=-2, high=2)),), is_network=True)


def mindcv(name: str, height: int = 224, width: int = 224) -> Case:
    return image_network(name, f"mindcv({name!r})", 1, 3, height, width)


def mindocr(name: str, height: int, width: int) -> Case:
    return image_network(name, f"mindocr({name!r})", 1, 3, height, width)


def text_encoder(group: str, batch: Extent, length: Extent, *padding: list[list[bool]]) -> Case:
    operands = (
        ("ids", i32(batch, length, low=0, high=1000)),
        ("is_padding", replace(given("bool", *padding), shape=(batch, length))),
    )
    return Case(group, "TextEncoder()", operands, is_network=True)


def padded(length: int, *used: int) -> list[list[bool]]:
    return [[position >= count for position in range(length)] for count in used]


LENET = image_network("lenet", "LeNet()", 2, 1, 32, 32)
RESNET50 = mindcv("resnet50")

FILES = [
    replace(LENET, group="file_split", form="split"),
    replace(LENET, group="file_encrypted", form="encrypted", refusal="encrypted"),
    replace(LENET, group="file_training", form="training", refusal="training"),
    replace(LENET, group="file_checkpoint", form="checkpoint", refusal="checkpoint"),
]

NETWORKS = [
    LENET,
    image_network("lenet_dynamic", "LeNet()", (1, 5), 1, 32, 32),
    text_encoder("text_encoder", 2, 12, padded(12, 12, 7)),
    text_encoder("text_encoder_dynamic", (2, 3), (12, 5), padded(12, 12, 7), padded(5, 2, 5, 4)),
    RESNET50,
    image_network("resnet18_dynamic", "mindcv('resnet18')", (1, 2), 3, (64, 75), (64, 50)),
    replace(image_network("resnet18_half", "mindcv('resnet18').to_float(ms.float16)", 1, 3, 32, 32), is_half=True),
    mindcv("mobilenet_v3_small_100", 96, 96),
    mindcv("efficientnet_b0", 96, 96),
    mindcv("shufflenet_v2_x0_5"),
    mindcv("squeezenet1_1", 96, 96),
    mindcv("ghostnet_050", 96, 96),
    mindcv("regnet_y_200mf", 96, 96),
    mindcv("resnest14", 96, 96),
    mindcv("convnextv2_atto", 96, 96),
    mindcv("edgenext_xx_small", 128, 128),
    mindcv("mobilevit_xx_small", 128, 128),
    mindcv("pvt_v2_b0", 96, 96),
    mindcv("pit_ti"),
    mindcv("swin_tiny"),
    mindocr("dbnet_mobilenetv3", 96, 128),
    mindocr("east_mobilenetv3", 96, 128),
    mindocr("crnn_vgg7", 32, 100),
    image_network("crnn_vgg7_dynamic", "mindocr('crnn_vgg7')", (1, 2), 3, 32, (100, 64)),
    mindocr("svtr_ppocrv3_ch", 48, 320),
    mindocr("rare_resnet34", 32, 100),
]
