"""Configs of real transformers models, at sizes that build in milliseconds."""

TINY = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
TINY |= {"num_hidden_layers": 2, "head_dim": 16, "vocab_size": 64, "initializer_range": 0.3}
TINY |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LLAMA = TINY | {"model_type": "llama"}
GPT_OSS = TINY | {"model_type": "gpt_oss", "sliding_window": 5, "num_local_experts": 2, "num_experts_per_tok": 1}
GEMMA = TINY | {"model_type": "gemma2", "sliding_window": 5, "attn_logit_softcapping": 2.0}
DEEPSEEK_SPARSE = TINY | {"model_type": "deepseek_v32", "num_key_value_heads": 4, "first_k_dense_replace": 2}
DEEPSEEK_SPARSE |= {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_nope_head_dim": 16, "qk_rope_head_dim": 16}
DEEPSEEK_SPARSE |= {"v_head_dim": 32, "index_head_dim": 32, "index_n_heads": 2, "index_topk": 4}
