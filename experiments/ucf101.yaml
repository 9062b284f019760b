# Video and sound of 101 actions. A few clips: --set dataset-options.split=clips --set devices=2
# The 51 classes with sound: --set dataset-options.with-sound=true
# fedweave run experiments/ucf101.yaml --set data=FOLDER
dataset: ucf101
devices: 100
dirichlet-alpha: 0.1
