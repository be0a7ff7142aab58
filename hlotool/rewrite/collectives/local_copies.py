"""Has XLA exchange by copies between the GPUs' memories, in place of NCCL's kernels. The graph stays as it is.

The devices swap their buffers' addresses at a rendezvous of threads, so all must belong to one process.
"""

from hlotool.ir import Graph, Kind
from hlotool.rewrite.common import Context, rewrite
from hlotool.rewrite.common.log import ON


@rewrite(
    "local copies",
    [ON],
    exact=True,
    whole=True,
    needs=[Kind.EXCHANGE],
    suits="copies_between_devices",
    xla_option="xla_gpu_use_memcpy_local_p2p",
)
def exchange_by_copies(graph: Graph, context: Context) -> Graph:
    """Exchanges by direct copies between the GPUs of one process."""
    first = next(node for node in graph.walk() if node.kind is Kind.EXCHANGE)
    if context.choose("every exchange", first, [ON], ON) == ON:
        context.fire("the copy engines send, and leave the cores to compute", first)
    return graph
