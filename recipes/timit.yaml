# TIMIT phones on SpeechBrain's CRDNN architecture, for one GPU. No PER has been measured with it.
data:
  corpus: timit
text:
  units: phone
  case: lower
  timit_phones: 39  # or train on 48 or 61; scoring always folds to 39
model:
  front_end: crdnn
  stride: 2
  layers: 4
  hidden: 512
  residual: false
  dnn_layers: 2
  dropout: 0.15
train:
  epochs: 50
  lr: 1e-3
  batch_seconds: 40
