# The image study's ablation: the second stage's layers and the head, for all the epochs.
finetuning: {merge_stages: true}
