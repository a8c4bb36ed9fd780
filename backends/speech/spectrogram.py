"""Computes the log-mel spectrogram that Whisper takes."""

from __future__ import annotations

from typing import Any

import numpy as np

_BLOCK_FRAMES = 3000
# Anything quieter than this below the loudest value of the whole recording is raised to that level.
_DECADES = 8


def log_mel(samples: Any, filters: Any, hop: int) -> Any:
    """Return FP32 [bands, frames], with one frame for each `hop` samples. `filters` is [frequencies, bands]."""
    size = 2 * (len(filters) - 1)
    window = np.hanning(size + 1)[:-1]
    padded = np.pad(samples, size // 2, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::hop][:-1]
    levels = np.empty((filters.shape[1], len(frames)), np.float32)
    for start in range(0, len(frames), _BLOCK_FRAMES):
        block = slice(start, start + _BLOCK_FRAMES)
        power = np.abs(np.fft.rfft(frames[block] * window)) ** 2
        # einsum uses one thread. A matrix product would start BLAS threads, which compete with the network's.
        levels[:, block] = np.log10(np.maximum(np.einsum("tf,fb->bt", power, filters), 1e-10))
    np.maximum(levels, levels.max() - _DECADES, out=levels)
    levels += 4
    levels /= 4
    return levels
