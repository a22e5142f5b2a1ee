"""Puts the trials of bench/mindspore/formats.py to two converters, and writes FOLDER/answers.pickle."""

# mypy: disable-error-code="import-not-found"

import ctypes
import importlib
import pickle
import subprocess
import sys
from pathlib import Path
from typing import Any

import mindspore
import numpy as np

PACKAGE = Path(mindspore.__file__).parent
TYPE_IDS = {"int8": 32, "float16": 42, "float32": 43}
# msprobe's converters to each format and from it.
CONVERTERS = {
    "NHWC": ("NCHW_to_NHWC", "NHWC_to_NCHW"),
    "HWCN": (None, "HWCN_to_NCHW"),
    "NC1HWC0": (None, "NC1HWC0_to_NCHW"),
    "NDC1HWC0": (None, "NDC1HWC0_to_NCDHW"),
    "FRACTAL_Z": ("NCHW_to_FRACTAL_Z", "FRACTAL_Z_to_NCHW"),
    "FRACTAL_NZ": (None, "FRACTAL_NZ_to_ND"),
}


def extents(shape: Any) -> tuple[Any, int]:
    return (ctypes.c_int64 * len(shape))(*shape), len(shape)


def ask_mindspore(
    library: ctypes.CDLL, format: str, options: dict[str, int], plain: Any, packed: Any
) -> dict[str, Any]:
    host = (format.encode(), TYPE_IDS[plain.dtype.name], *extents(plain.shape))
    groups = options.get("groups", 1)
    device = (ctypes.c_int64 * 8)()
    rank = library.device_shape(*host, groups, options.get("input_size", 0), options.get("hidden_size", 0), device)

    def convert(packs: bool, source: Any, shape: Any) -> Any:
        result = np.zeros(shape, plain.dtype)  # MindSpore leaves the padding of FRACTAL_NZ unwritten.
        stored = result if packs else source
        done = library.convert(
            *host, *extents(stored.shape), stored.nbytes, packs, groups, source.ctypes, result.ctypes
        )
        return result if done else None

    answers = {"MindSpore's shape": device[:rank]}
    if "RNN" not in format:  # It knows only the shapes of those.
        if groups == 1:
            answers["MindSpore packs"] = convert(True, plain, device[:rank])
        answers["MindSpore unpacks"] = convert(False, packed, plain.shape)
    return answers


def ask_msprobe(format: str, options: dict[str, int], plain: Any, packed: Any) -> dict[str, Any]:
    def convert(name: str, source: Any, shape: Any, *groups: int) -> Any:
        converter = importlib.import_module(f"format_manager.builtin_format_convert.convert_{name}")
        return converter.convert(list(source.shape), list(shape), source.ravel(), *groups)

    pack, unpack = CONVERTERS.get(format, (None, None))
    answers = {}
    if pack and (plain.itemsize > 1 or format == "NHWC"):  # It packs every dtype with a C0 of 16.
        answers["msprobe packs"] = convert(pack, plain, packed.shape, *options.values())
    if unpack and not options:
        unpacked = convert(unpack, packed, plain.shape)
        # It keeps the channels that NC1HWC0 pads, and joins the leading axes of FRACTAL_NZ.
        answers["msprobe unpacks"] = (
            unpacked[:, : plain.shape[1]] if format == "NC1HWC0" else unpacked.reshape(plain.shape)
        )
    return answers


def main() -> None:
    folder = Path(sys.argv[1])
    source, built = Path(__file__).with_name("trans_format.cpp"), folder / "trans_format.so"
    converter = PACKAGE / "lib" / "libmindspore_backend_common.so"
    subprocess.run(
        ["c++", "-shared", "-fPIC", "-D_GLIBCXX_USE_CXX11_ABI=0", source, converter, "-o", built], check=True
    )
    library = ctypes.CDLL(str(built))
    sys.path.append(str(PACKAGE.parent / "msprobe" / "msaccucmp"))
    answers = []
    for trial in pickle.load(sys.stdin.buffer):
        del trial["label"]
        answers.append(ask_mindspore(library, **trial) | ask_msprobe(**trial))
    (folder / "answers.pickle").write_bytes(pickle.dumps(answers))


if __name__ == "__main__":
    main()
