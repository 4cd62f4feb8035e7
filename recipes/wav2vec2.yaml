# A small stabilised LiGRU on a frozen wav2vec 2.0 encoder, for minutes of speech. Needs the `pretrained` extra.
features:
  kind: pretrained
augment:
  speeds: [100]  # each further speed is one more pass of the encoder
  band_masks: 0
model:
  cell: sligru  # on these features plain LiGRU often diverges or stalls
  layers: 2
  hidden: 128
  stride: 1
  dropout: 0.3
train:
  epochs: 40
  lr: 3e-3
  batch_seconds: 20
