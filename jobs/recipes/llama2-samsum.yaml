# meta-llama/llama-recipes#360: Llama 2 7B learns to summarise the dialogues of samsum.
# Give --data and --eval-data.
model: meta-llama/Llama-2-7b-hf
prompt_field: dialogue
response_field: summary
template: alpaca
seq_len: 4096
global_batch: 512 # 8 GPUs, 4 rows each, accumulation 16
micro_batch: 4
epochs: 3
lr: 1e-4
lr_epoch_factor: 0.85
clip_norm: 0
precision: bf16

zero: 3
recompute: full
offload_optimizer: host
offload_params: host

eval_every: epoch
save_every: epoch
