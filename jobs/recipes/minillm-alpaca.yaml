# microsoft/LMOps#91: Llama 7B follows the instructions of Chinese Alpaca; with --model, Llama 13B,
# GPT-2 or OPT. Give --data, and --lora-rank for LoRA.
model: huggyllama/llama-7b
template: alpaca
eval_fraction: 0.02
max_prompt_len: 256
seq_len: 512
global_batch: 16 # 8 GPUs, 1 row each, accumulation 2; the report had 32 on two nodes
micro_batch: 1
epochs: 10
lr: 1e-5
lr_schedule: cosine
lr_floor: 1e-7
weight_decay: 0.05
weight_decay_on: weights # MiniLLM spares the norms of GPT-2 alone: give matrices for that model.
precision: fp16
loss_scale: 2048
loss_scale_window: 5000
loss_scale_hysteresis: 4

# The optimizer goes to the host where that is needed to fit, or with --offload-optimizer host.
zero: 2
recompute: full

eval_generate: true
temperature: 1
max_new_tokens: 256
eval_every: epoch
save_every: epoch
