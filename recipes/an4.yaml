# AN4: 0.7 hours of spelt names, numbers and commands. Minutes on two CPU cores.
data:
  corpus: an4
augment:
  speeds: [85, 92, 100, 108, 115]
  time_masks_per_second: 1.5
  band_warp: 0.05
  contrast: 0.2
model:
  layers: 4
  hidden: 128
  dropout: 0.25
train:
  epochs: 100
  weight_decay: 0.2
  batch_seconds: 40
  average: 10
