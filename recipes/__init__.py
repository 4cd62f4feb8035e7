"""Bundled recipes and the demo corpus, installed as `ligru_asr.recipes`."""
