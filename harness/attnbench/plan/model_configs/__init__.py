"""`--model`: the cases of a model, from its Hugging Face config."""
