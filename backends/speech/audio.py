"""Decodes an audio file to mono samples at the rate that a model expects."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import soundfile
import soxr

from ..common import BadRequest

MAX_MINUTES = 30
# Silence compresses so well that a small file with many channels at a high rate could take minutes to decode. This
# is enough for the longest file in stereo at 192 kHz.
_MAX_SAMPLES = 700_000_000
_MIN_RATE, _MAX_RATE = 1_000, 768_000
_BLOCK_SAMPLES = 1 << 18
_UNKNOWN_LENGTH = 2**63 - 1  # An encoder that writes FLAC to a pipe cannot put the length into the header.


class _Reader(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """Keep soundfile from seeking after each block, which disturbs MP3 and fails if the length is unknown."""
        return False


class AudioFile:
    """A file whose header has been checked against the limits. `index` is its position in the request."""

    def __init__(self, data: bytes, index: int) -> None:
        self._subject = f"The audio at index {index}"
        if not data:
            raise BadRequest(f"{self._subject} is empty. Send the bytes of a WAV, FLAC, MP3 or Ogg file")
        try:
            self._file = _Reader(io.BytesIO(data))
        except soundfile.LibsndfileError as error:
            raise self._undecodable(error) from None
        if not _MIN_RATE <= self._file.samplerate <= _MAX_RATE:
            raise BadRequest(
                f"{self._subject} has a sample rate of {self._file.samplerate:,} Hz. Send audio with a rate from "
                f"{_MIN_RATE:,} to {_MAX_RATE:,} Hz"
            )
        if self._file.frames != _UNKNOWN_LENGTH:
            self._check_length(self._file.frames)

    def samples(self, rate: int) -> Any:
        """Return the mean of the channels as FP32. The file is read in blocks, so only the result takes memory."""
        resampler = soxr.ResampleStream(self._file.samplerate, rate, 1)
        parts, frames = [], 0
        try:
            while len(block := self._file.read(_BLOCK_SAMPLES // self._file.channels, "float32", True)):
                frames += len(block)
                self._check_length(frames)
                parts.append(resampler.resample_chunk(block.mean(1)))
        except soundfile.LibsndfileError as error:
            raise self._undecodable(error) from None
        samples = np.concatenate([*parts, resampler.resample_chunk(np.zeros(0, np.float32), last=True)])
        if not frames:
            raise BadRequest(f"{self._subject} is empty: it has a header but no samples. Send a recording")
        if not np.isfinite(samples).all():
            raise BadRequest(f"{self._subject} contains NaN or infinity. Send samples from -1 to 1")
        return samples

    def _check_length(self, frames: int) -> None:
        rate, channels = self._file.samplerate, self._file.channels
        if frames > MAX_MINUTES * 60 * rate:
            raise BadRequest(
                f"{self._subject} is longer than the limit of {MAX_MINUTES} minutes. Split it into shorter files"
            )
        if frames * channels > _MAX_SAMPLES:
            raise BadRequest(
                f"{self._subject} has {channels} channels at {rate:,} Hz, and exceeds the limit of "
                f"{_MAX_SAMPLES:,} samples. Convert it to mono at 16,000 Hz"
            )

    def _undecodable(self, error: Any) -> BadRequest:
        return BadRequest(
            f"{self._subject} cannot be decoded ({error.error_string.rstrip('.')}). Send the bytes of a complete "
            "WAV, FLAC, MP3 or Ogg file. Convert other formats, such as M4A or WebM, first"
        )
