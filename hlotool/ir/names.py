"""Which ops and custom calls are known, by name."""


def _in_dialect(dialect: str, names: str) -> frozenset[str]:
    return frozenset(f"{dialect}.{name}" for name in names.split())


# Pointwise ops of hlotool's own: a complex array, with both parts multiplied or divided by a real one.
SCALINGS = {"hlotool.scale_up": "stablehlo.multiply", "hlotool.scale_down": "stablehlo.divide"}
# Any array times a real one, but zero wherever that is zero, even where the first is infinite or NaN.
MASK = "hlotool.mask"

# What a reduction may combine with: ops that ignore a repeated operand, and others with their identities.
IDEMPOTENT = _in_dialect("stablehlo", "maximum minimum and or")
IDENTITIES = {"stablehlo.add": 0, "stablehlo.multiply": 1, "stablehlo.xor": 0}

# Ops that the table has by name are pure as well.
PURE = _in_dialect(
    "stablehlo",
    """batch_norm_grad batch_norm_inference batch_norm_training broadcast broadcast_in_dim case cholesky concatenate
    constant convolution dot dot_general dynamic_slice dynamic_update_slice fft gather get_dimension_size
    get_tuple_element if iota map pad partition_id replica_id reshape return reverse rng_bit_generator scatter
    select_and_scatter slice transpose tuple while""",
) | {"func.return", "sdy.constant", "sdy.manual_computation", "sdy.return"}

COLLECTIVES = _in_dialect(
    "stablehlo", "all_gather all_reduce all_to_all collective_broadcast collective_permute reduce_scatter"
)

GENERATORS = _in_dialect("stablehlo", "broadcast_in_dim constant iota")

# By whether groups are across partitions: the op that gives the id which they list.
DEVICE_IDS = {True: "stablehlo.partition_id", False: "stablehlo.replica_id"}

CONTROL_FLOW = _in_dialect("stablehlo", "case if while")

ANNOTATIONS = _in_dialect("sdy", "propagation_barrier reshard sharding_constraint sharding_group")

# Custom calls that hold the address of a Python function, which the partitioner calls.
PARTITIONING_CALLBACKS = ("CustomSPMDPartitioning", "InspectSharding")

ENTER_MANUAL = "SPMDFullToShardShape"
LEAVE_MANUAL = "SPMDShardToFullShape"
ANNOTATION_TARGETS = frozenset({"Sharding", ENTER_MANUAL, LEAVE_MANUAL})
