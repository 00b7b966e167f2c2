import kernels
import torch

import volta_py as volta

x, y = torch.empty(1823, 781), torch.empty(1823, 781)
launch = volta.triton.launch(kernels.softmax, (1823,), x, y, 781, BLOCK=1024)
print(volta.assert_equivalent(lambda x: torch.softmax(x, -1), launch).summary)
