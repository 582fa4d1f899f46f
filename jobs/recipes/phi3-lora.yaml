# hiyouga/LLaMA-Factory#3881: LoRA on Phi-3-small; with --model, on Mistral 7B or Phi-3-medium.
# Give --data.
model: microsoft/Phi-3-small-8k-instruct
lora_rank: 128
lora_alpha: 256
lora_dropout: 0.05
lora_targets: all-linear
eval_fraction: 0.05
parse_special_tokens: true
seq_len: 2000
cut: both
global_batch: 8 # 4 GPUs, 2 rows each
micro_batch: 2
epochs: 1
lr: 1.75e-5
lr_schedule: polynomial
warmup_steps: 50
weight_decay: 0.005
clip_norm: 1
precision: bf16

zero: 2 # The report also tried 3.

eval_every: 98
save_every: 98
keep: 4
keep_best: loss
