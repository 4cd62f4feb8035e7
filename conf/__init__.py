"""Hydra defaults, installed as `ligru_asr.conf`."""
