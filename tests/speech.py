"""Audio files for the tests.

german.mp3 is synthetic: espeak-ng's German voice reads two sentences that were written for these tests.
"""

import io
from pathlib import Path

import numpy as np
import soundfile
import soxr

from tritonbuild.builder.sources.huggingface.speech.samples import PASSAGE

GERMAN = Path(__file__).with_name("german.mp3").read_bytes()
FIRST_SENTENCE = "The morning train to the coast was late again, so we walked along the river."


def spoken(start=0.0, end=None, rate=16_000):
    """Return the samples of the English passage between two times in seconds."""
    samples, own = soundfile.read(PASSAGE, dtype="float32")
    return soxr.resample(samples[int(start * own) : end and int(end * own)], own, rate)


def saved(samples, rate=16_000, form="WAV", **options):
    soundfile.write(file := io.BytesIO(), samples, rate, format=form, **options)
    return file.getvalue()


def heard(data):
    """Return a file as the mono samples at 16 kHz that transformers takes."""
    samples, rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return soxr.resample(samples.mean(axis=1), rate, 16_000)


def flac_claiming(frames, samples, rate):
    """Return a FLAC file with another length in its header, where 0 means that the length is unknown."""
    data = bytearray(saved(samples, rate, "FLAC"))
    data[21:26] = (data[21] >> 4 << 36 | frames).to_bytes(5, "big")  # The length has 36 bits.
    return bytes(data)


def overlong():
    """Return a file whose header announces 31 minutes. Decoding it would find only one second."""
    return flac_claiming(31 * 60 * 16_000, np.zeros(16_000), 16_000)
