# huggingface/transformers#28391: BERT with a new head learns which pairs of MRPC are paraphrases.
# Give --data and --eval-data.
model: google-bert/bert-base-cased
task: classify
seq_len: 128
global_batch: 32 # 2 GPUs, 16 rows each
micro_batch: 16
epochs: 3
lr: 5e-5
lr_schedule: cosine
precision: fp32

# The report's fp16 block, which --precision fp16 turns on.
loss_scale: 65536
loss_scale_window: 1000
loss_scale_hysteresis: 2
loss_scale_floor: 1

zero: 3
offload_optimizer: host
offload_params: host

eval_every: epoch
save_every: epoch
