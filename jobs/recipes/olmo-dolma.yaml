# allenai/OLMo#478: OLMo 7B goes on from its Hugging Face weights; with --model, OLMo 1B.
# Give --data: Dolma's token files. The settings are those of OLMo's own config for the 7B. That for
# the 1B has: --lr 4e-4 --lr-floor 4e-5 --lr-schedule cosine --warmup-steps 2000 --clip-warmup-steps 0
model: allenai/OLMo-7B-hf
seq_len: 2048
global_batch: 2048
micro_batch: 2
epochs: 1
lr: 3e-4
lr_schedule: linear
warmup_steps: 5000
warmup_from: 0.1
lr_floor: 3e-5
schedule_timing: olmo
beta2: 0.95
eps: 1e-5
weight_decay: 0.1
weight_decay_on: linear
clip_norm: 1
clip_warmup_steps: 1000
clip_warmup_factor: 10
precision: bf16

zero: 3
offload_optimizer: host
offload_params: host

save_every: 1000
