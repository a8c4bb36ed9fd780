"""Builds a speech recognition model: Whisper for CTranslate2, or a CTC model such as wav2vec2 as a network."""
