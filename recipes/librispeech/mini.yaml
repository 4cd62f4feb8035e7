# Mini LibriSpeech: 5.3 hours of read books. Under two hours on one CPU core.
data:
  corpus: librispeech
  train: [train-clean-5]
  dev: dev-clean-part|dev-clean-2|dev-clean
  test: [test-clean-part|test-clean]
features:
  mels: 64
  normalize: utterance
augment:
  time_masks_per_second: 1.5
  time_mask_seconds: 0.12
  band_warp: 0.05
  contrast: 0.2
  low_pass: 0.2
model:
  layers: 4
  hidden: 192
  dropout: 0.15
train:
  epochs: 120
  lr: 2.5e-3
  warmup: 0.02
  average: 10
