# FedMultimodal's baselines, with its attention pooling and plain local loss.
# For its other data sets, add for example --set dataset=ucf101 --set 'dataset-options={}'.
experiment: ../uci-har-matched.yaml
settings: {start: random, head: attention, logit-adjustment: 0, modality-dropout: 0}
grid:
  strategy: [fedavg, fedprox, fedrs, fedopt]
seeds: 3
