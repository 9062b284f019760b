modalities:
  wrist: vector
  chest: vector
rounds: 5
width: 4
tokens: 1
