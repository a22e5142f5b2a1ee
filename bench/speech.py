"""One sentence, spoken by the Piper voice under ONNX Runtime, and prepared as each speech model expects."""

import json

import numpy as np

from bench.cache import Array, Tensors, hub_file, load_inputs, model_path
from bench.runtimes import open_onnxruntime
from bench.text import tokenizer

PIPER = "rhasspy/piper-voices"
PIPER_VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PIPER_RATE_HZ = 22050
LISTENER_RATE_HZ = 16000

SENTENCE = "the quick brown fox jumps over the lazy dog"
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ."  # noqa: RUF001

WHISPER = "openai/whisper-tiny"
WHISPER_FRAMES, WHISPER_WINDOW, WHISPER_HOP = 3000, 400, 160
WHISPER_PROMPT = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>")

VAD_CHUNK, VAD_CONTEXT = 512, 64


def piper_inputs() -> Tensors:
    """Both noise scales are zero, which makes the voice deterministic."""
    table = json.loads(hub_file(PIPER, f"{PIPER_VOICE}.json").read_bytes())["phoneme_id_map"]
    ids = [number for symbol in "_".join(f"^{PHONEMES}$") for number in table[symbol]]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def audio() -> Array:
    """The sentence at the listeners' sample rate, with silence on both sides."""
    spoken = open_onnxruntime()(model_path("piper"))(load_inputs("piper"))["output"].ravel()
    length = spoken.size * LISTENER_RATE_HZ // PIPER_RATE_HZ
    resampled = np.fft.irfft(np.fft.rfft(spoken), length) * length / spoken.size
    return np.pad(resampled, LISTENER_RATE_HZ // 4).astype(np.float32)


def whisper_encoder_inputs() -> Tensors:
    """The log-mel spectrogram of 30 seconds, of which the sentence is the start."""
    filters = np.array(json.loads(hub_file(WHISPER, "preprocessor_config.json").read_bytes())["mel_filters"])
    sentence = audio()
    padded = np.pad(np.pad(sentence, (0, WHISPER_FRAMES * WHISPER_HOP - sentence.size)), WHISPER_WINDOW // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, WHISPER_WINDOW)[::WHISPER_HOP][:WHISPER_FRAMES]
    power = np.abs(np.fft.rfft(frames * np.hanning(WHISPER_WINDOW + 1)[:-1])) ** 2
    bels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return {"input_features": ((np.maximum(bels, bels.max() - 8) + 4) / 4)[np.newaxis].astype(np.float32)}


def whisper_decoder_inputs(encoder: str) -> Tensors:
    heard = open_onnxruntime()(model_path(encoder))(load_inputs(encoder))["last_hidden_state"]
    vocabulary = tokenizer(WHISPER)
    prompt = [vocabulary.token_to_id(token) for token in WHISPER_PROMPT]
    return {"input_ids": np.array([prompt], np.int64), "encoder_hidden_states": heard}


def wav2vec2_inputs() -> Tensors:
    sentence = audio()
    return {"input_values": ((sentence - sentence.mean()) / sentence.std())[np.newaxis]}


def vad_inputs() -> Tensors:
    """Successive chunks as one batch, each preceded by the end of the one before."""
    chunks = np.lib.stride_tricks.sliding_window_view(np.pad(audio(), (VAD_CONTEXT, 0)), VAD_CONTEXT + VAD_CHUNK)
    batch = np.ascontiguousarray(chunks[::VAD_CHUNK])
    return {
        "input": batch,
        "state": np.zeros((2, len(batch), 128), np.float32),
        "sr": np.array(LISTENER_RATE_HZ, np.int64),
    }
