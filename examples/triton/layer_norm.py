import kernels
import torch

import volta_py as volta

norm, x, y = torch.nn.LayerNorm(200), torch.empty(64, 200), torch.empty(64, 200)
launch = volta.triton.launch(kernels.layer_norm, (64,), x, norm.weight, norm.bias, y, 200, norm.eps, BLOCK=256)
print(volta.assert_equivalent(norm, launch).summary)
