# LibriSpeech train-clean-100, for one GPU. Not yet run at this size: the settings are a starting point.
data:
  corpus: librispeech
  train: [train-clean-100]
  dev: dev-clean
  test: [test-clean, test-other]
  cache_gb: 18  # all its features, so that a GPU need not wait for them
text:
  units: sentencepiece
  vocab_size: 256
features:
  mels: 80
  normalize: utterance
model:
  layers: 6
  hidden: 512
  channels: 64
  stride: 4
train:
  epochs: 60
  lr: 1e-3
  batch_seconds: 400
