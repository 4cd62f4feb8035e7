# Fine-tunes the --init model, which gives the architecture, the features and the tokenizer.
model:
  dropout: 0.2
train:
  epochs: 40
  lr: 2e-3
  weight_decay: 0.01
  batch_seconds: 20
finetune:
  lr_scale: 0.5
