"""The default example, and the edge cases on which every speech model must match transformers.

passage.mp3 is synthetic speech: eight English sentences that were written for this project, read by Piper's voice
en_US-ljspeech-medium. That voice was trained on the LJ Speech data set, which is in the public domain.
"""

import io
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

PASSAGE = Path(__file__).with_name("passage.mp3")
_PAUSES = (0, 4.6, 8.5, 12.5)  # In seconds, around each of the first sentences.


def example() -> bytes:
    return _sentence(0, 16_000, [1], "FLAC")


def edge_cases() -> dict[str, bytes]:
    """Return files, keyed by a description of each."""
    return {
        "a 44.1 kHz stereo WAV file with one silent channel": _sentence(1, 44_100, [0, 1], "WAV"),
        "an 8 kHz FLAC file": _sentence(2, 8_000, [1], "FLAC"),
        "an MP3 file of over 30 seconds": PASSAGE.read_bytes(),
    }


def waveform(data: bytes, rate: int) -> Any:
    """Decode a whole file for transformers, which would need ffmpeg for that. The server's code is not used."""
    channels, own_rate = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    return soxr.resample(channels.mean(1), own_rate, rate)


def _sentence(number: int, rate: int, gains: list[int], form: str) -> bytes:
    start, end = (int(seconds * rate) for seconds in _PAUSES[number : number + 2])
    samples = waveform(PASSAGE.read_bytes(), rate)[start:end]
    soundfile.write(file := io.BytesIO(), np.outer(samples, gains), rate, format=form)
    return file.getvalue()
