"""Decoding audio files. The expected samples come from the formula of a tone."""

import numpy as np
import pytest
from naming import naming
from speech import flac_claiming, overlong, saved

from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.speech.audio import AudioFile

pytestmark = pytest.mark.fast


def tone(rate, seconds, hertz=220):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate * seconds) / rate)


def decoded(data):
    return AudioFile(data, 3).samples(16_000)


@pytest.mark.parametrize(
    ("form", "subtype", "rate", "gains", "error"),
    [
        ("WAV", "PCM_16", 16_000, [1], 1e-4),
        ("WAV", "PCM_24", 44_100, [0, 1], 1e-4),
        ("WAV", "FLOAT", 12_345, [1, 0.5, 0, 0, 1, 0.5], 1e-4),
        ("WAV", "ULAW", 8_000, [1], 0.03),
        ("FLAC", "PCM_16", 96_000, [1, 0.5], 1e-4),
        ("MP3", None, 44_100, [1, 0.5], 0.02),
        ("MP3", None, 8_000, [1], 0.05),
        ("OGG", "OPUS", 48_000, [1], 0.05),
    ],
)
def test_any_rate_and_channels_become_mono_at_the_models_rate(form, subtype, rate, gains, error):
    samples = decoded(saved(np.outer(tone(rate, 7), gains), rate, form, subtype=subtype))
    expected = tone(16_000, 7) * np.mean(gains)
    assert (samples.dtype, samples.shape) == (np.float32, expected.shape)
    np.testing.assert_allclose(samples[2000:-2000], expected[2000:-2000], atol=error)


def test_a_sound_above_the_models_range_is_removed():
    assert abs(decoded(saved(tone(48_000, 1, hertz=15_000), 48_000))[500:-500]).max() < 1e-3


def test_a_flac_file_without_its_length_is_read_to_the_end():
    samples = tone(16_000, 20)
    np.testing.assert_allclose(decoded(flac_claiming(0, samples, 16_000)), samples, atol=1e-4)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: b"", ["empty"]),
        (lambda: b"not audio at all" * 9, ["decoded", "WAV", "MP3"]),
        (overlong, [30, "minutes"]),
        (lambda: flac_claiming(10**8, np.zeros((9, 8)), 192_000), [8, "channels", "700,000,000"]),
        (lambda: saved(np.zeros(9), 2), [2, "Hz", "1,000"]),
        (lambda: saved(np.zeros(9), 10**9), ["Hz", "768,000"]),
    ],
)
def test_a_file_is_refused_from_its_header(make, named):
    with pytest.raises(BadRequest, match=naming("index 3", *named)):
        AudioFile(make(), 3)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: saved(np.zeros(0)), ["empty"]),
        (lambda: saved(tone(16_000, 2), form="FLAC")[:4000], ["decoded"]),
        (lambda: saved(np.float32([0, np.nan] * 99), subtype="FLOAT"), ["NaN"]),
        (lambda: flac_claiming(0, np.zeros(31 * 60 * 1000), 1000), [30, "minutes"]),
    ],
)
def test_a_file_is_refused_for_its_samples(make, named):
    with pytest.raises(BadRequest, match=naming("index 3", *named)):
        decoded(make())
