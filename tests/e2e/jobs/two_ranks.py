import torch
import torch.distributed as dist

dist.init_process_group("gloo")
# If gloo's thread frees the tensor, torch 2.4 can deadlock on the GIL when the group is destroyed.
values = torch.ones(4)
for _ in range(3):
    dist.all_reduce(values)
dist.barrier()
dist.destroy_process_group()
