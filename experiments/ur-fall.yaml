# FedHyperM's setting: RGB, depth and accelerometer, each owned with chance 0.5.
# Pass --set data=PATH, the folder with the official files.
dataset: ur-fall
devices: 10
partition: iid
existence-rate: 0.5
head: hypergraph
strategy: msa
rounds: 40
