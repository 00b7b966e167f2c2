import kernels
import torch

import volta_py as volta

a, b, c = torch.empty(200, 96).half(), torch.empty(112, 96).half().T, torch.empty(200, 112).half()
grid = lambda meta: (-(-200 // meta["BM"]), -(-112 // meta["BN"]))
launch = volta.triton.launch(kernels.matmul, grid, a, b, c, 200, 112, 96, *b.stride())
print(volta.assert_equivalent(torch.matmul, launch).summary)
