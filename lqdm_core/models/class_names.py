"""The classes of the papers' datasets."""

# The authors' code names no classes. This order, that of the paper's Table 1, is assumed.
LQDS_CLASSES = [
    "background", "water", "wine", "juice", "cocktails", "soda", "coffee", "tea", "boba",
    "chemical", "medical", "milk", "spirits", "honey", "misc",
]  # fmt: skip
TRANS10K_CLASSES = ["background", "things", "stuff"]
ADE20K_CLASSES = [f"ade20k_{number}" for number in range(1, 151)]


def numbered_classes(count: int) -> list[str]:
    return ["background", *(f"class_{number}" for number in range(1, count))]
