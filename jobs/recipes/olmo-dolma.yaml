# allenai/OLMo#478: OLMo 7B goes on from its Hugging Face weights; with --model, OLMo 1B.
# Give --data: Dolma's token files. The settings are those of OLMo's own config for the 7B.
model: allenai/OLMo-7B-hf
seq_len: 2048
global_batch: 2048
micro_batch: 2
epochs: 1
lr: 3e-4
lr_schedule: linear
warmup_steps: 5000
lr_floor: 3e-5
beta2: 0.95
weight_decay: 0.1
clip_norm: 1
clip_warmup_steps: 1000
clip_warmup_factor: 10
precision: bf16

zero: 3
offload_optimizer: host
offload_params: host

save_every: 1000
