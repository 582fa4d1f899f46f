# MiniLLM's distillation: Llama 7B learns from Llama 13B on its own samples. Give both as they are
# after minillm-alpaca, with --model and --teacher. --data takes instructions, and any plain text.
model: huggyllama/llama-7b
teacher: huggyllama/llama-13b
task: distill
divergence: minillm
teacher_mix: 0.2
text_teacher_share: 0.5
template: alpaca
eval_fraction: 0.02
max_prompt_len: 256
seq_len: 512
max_new_tokens: 256
temperature: 1
generate_batch: 4
global_batch: 64 # 4 copies of the model, 8 rows each, accumulation 2
micro_batch: 2
steps: 5000
lr: 5e-6
warmup_steps: 100
lr_schedule: cosine
weight_decay: 0.01
precision: fp16
loss_scale: 2048
loss_scale_window: 5000
loss_scale_hysteresis: 4

zero: 3
recompute: full

eval_generate: true
eval_every: 100
save_every: 500
