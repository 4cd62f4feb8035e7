kind: mfcc
mels: 40
coefficients: 13
