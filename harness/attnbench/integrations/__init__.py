"""What runs inside a user's PyTorch program. These modules import torch, so the coordinator never imports them."""
