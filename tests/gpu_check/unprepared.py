"""A busy job that knows nothing of tracerd. usage: unprepared.py DEVICE KERNELS"""

import itertools
import sys

from devices import device, torch

optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
for step in itertools.count():
    for _ in range(int(sys.argv[2])):
        device.spin(0.002)
    device.synchronize()
    optimizer.step()
    if step == 3:
        print("ready", flush=True)
