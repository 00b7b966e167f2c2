import torch


def bias_gelu(x, bias):
    return torch.nn.functional.gelu(x + bias)
