"""Speech recognition: decoding audio files, and transcribing them with Whisper or a CTC model such as wav2vec2."""
