kind: fbank
