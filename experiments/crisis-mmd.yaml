# Disaster tweets with pictures, 8 classes. Text alone: --set 'modalities={text: text}'
# fedweave run experiments/crisis-mmd.yaml --set data=CrisisMMD_v2.0
dataset: crisis-mmd
devices: 100
dirichlet-alpha: 0.1
