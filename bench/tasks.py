"""What the models are for. Each task returns its answer as text, on which two runtimes must agree."""

import json
import wave
from dataclasses import dataclass, field

import numpy as np

from bench import cache, speech, text
from bench.cache import Tensors
from bench.runtimes import Loader, Runner

GENERATED_TOKENS = 50
TRANSCRIPT_LIMIT_TOKENS = 40
DETECTION_THRESHOLD = 0.9


@dataclass
class Subject:
    """One model under one runtime."""

    model: str
    runtime: str
    load: Loader
    run: Runner = field(init=False)
    inputs: Tensors = field(init=False)
    outputs: Tensors = field(init=False)

    def __post_init__(self) -> None:
        self.run = self.load(cache.model_path(self.model))
        self.inputs = cache.load_inputs(self.model)
        self.outputs = self.run(self.inputs)


def classify(subject: Subject) -> str:
    """The best class of each sample."""
    (scores,) = subject.outputs.values()
    return f"classes {scores.argmax(axis=-1).tolist()}"


def detect(subject: Subject) -> str:
    logits = subject.outputs["logits"][0]
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    probabilities = (odds / odds.sum(axis=-1, keepdims=True))[:, :-1]  # The last class is "no object".
    return f"objects {sorted(np.nonzero(probabilities > DETECTION_THRESHOLD)[1].tolist())}"


def rank(subject: Subject) -> str:
    """Orders the other sentences by their similarity to the first."""
    sums = (subject.outputs["last_hidden_state"] * subject.inputs["attention_mask"][..., np.newaxis]).sum(axis=1)
    embeddings = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return f"ranking {(1 + np.argsort(-embeddings[1:] @ embeddings[0])).tolist()}"


def generate(subject: Subject) -> str:
    """Greedy decoding with the key and value cache."""
    outputs = subject.outputs
    tokens = [int(outputs["logits"][0, -1].argmax())]
    while len(tokens) < GENERATED_TOKENS:
        outputs = subject.run(text.gpt2_inputs(np.array([tokens[-1:]], np.int64), outputs))
        tokens.append(int(outputs["logits"][0, -1].argmax()))
    return f"{text.tokenizer(text.DISTILGPT2).decode(tokens)!r} from tokens {tokens}"


def transcribe(subject: Subject, encoder: str) -> str:
    """Greedy decoding, with the encoder under the same runtime as the decoder."""
    heard = Subject(encoder, subject.runtime, subject.load).outputs["last_hidden_state"]
    vocabulary = text.tokenizer(speech.WHISPER)
    tokens = subject.inputs["input_ids"][0].tolist()
    while tokens[-1] != vocabulary.token_to_id("<|endoftext|>") and len(tokens) < TRANSCRIPT_LIMIT_TOKENS:
        logits = subject.run({"input_ids": np.array([tokens], np.int64), "encoder_hidden_states": heard})["logits"]
        tokens.append(int(logits[0, -1].argmax()))
    return vocabulary.decode(tokens).strip()


def spell(subject: Subject) -> str:
    """Greedy CTC decoding of wav2vec2's letters."""
    vocabulary = json.loads(cache.hub_file("facebook/wav2vec2-base-960h", "vocab.json").read_bytes())
    letters = {number: letter for letter, number in vocabulary.items()}
    best = subject.outputs["logits"][0].argmax(axis=-1)
    changes = best[np.diff(best, prepend=-1) != 0]
    return "".join(letters[number] for number in changes).replace("<pad>", "").replace("|", " ").strip()


def speak(subject: Subject) -> str:
    """Writes MODEL.RUNTIME.wav beside the model."""
    samples = np.round(subject.outputs["output"].ravel().clip(-1, 1) * np.iinfo(np.int16).max).astype("<i2")
    with cache.staged(cache.ZOO / f"{subject.model}.{subject.runtime}.wav") as path, wave.open(str(path), "wb") as file:
        file.setparams((1, samples.itemsize, speech.PIPER_RATE_HZ, samples.size, "NONE", ""))
        file.writeframes(samples.tobytes())
    return f"a WAV file of {samples.size} samples"
