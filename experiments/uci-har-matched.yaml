# FedMultimodal's protocol on its exact inputs: body_acc and body_gyro, each window z-scored.
dataset: uci-har
dataset-options: {matched: true}
devices: 105
dirichlet-alpha: 0.1
participation: 0.1
rounds: 200
