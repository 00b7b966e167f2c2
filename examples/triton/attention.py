import kernels
import torch
from torch.nn.functional import scaled_dot_product_attention as attention

import volta_py as volta

q, k, v, o = (torch.empty(8, 64, 32).half() for _ in range(4))
launch = volta.triton.launch(kernels.flash_attention, (2, 8), q, k, v, o, 64, 32**-0.5, DIM=32, BLOCK=32)
print(volta.assert_equivalent(lambda q, k, v: attention(q, k, v, is_causal=True), launch).summary)
