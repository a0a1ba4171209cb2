import math

import torch
from torch.utils.flop_counter import FlopCounterMode


def count_gmac(work):
    """Billions of multiply-adds in matrix products, convolutions and attention."""

    def attention(query, key, *_, **__):
        return 4 * math.prod(query) * key[-2]

    # torch has no formula of its own for this.
    extra = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: attention}
    with torch.no_grad(), FlopCounterMode(display=False, custom_mapping=extra) as counter:
        work()
    return counter.get_total_flops() / 2e9
