# All of LibriSpeech, for one GPU. Not yet run at this size: the settings are a starting point.
defaults: [librispeech/100h]
data:
  train: [train-clean-100, train-clean-360, train-other-500]
  dev: dev-other
text:
  vocab_size: 1024
model:
  cell: sligru  # plain LiGRU is reported to diverge on this much data
  layers: 8
  dropout: 0.1
train:
  epochs: 30
  warmup: 0.03
  batch_seconds: 800
