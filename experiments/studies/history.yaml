# Yin et al.: how many rounds FedMAC should remember.
experiment: ../uci-har-matched.yaml
settings: {start: random, rounds: 100}
grid:
  history-rounds: [1, 2, 3, 4, 5]
seeds: 3
