"""StableHLO modules as data-flow graphs, with what each op means."""

from hlotool.ir.axes import backward, forward, resized
from hlotool.ir.builder import Builder, New, parameter, rebuild
from hlotool.ir.effects import Spans
from hlotool.ir.graph import Effect, Graph, KernelCall, Kind, Node, Transform, in_every_block, with_regions
from hlotool.ir.groups import Groups
from hlotool.ir.table import ANCHORS, Fusion
from hlotool.ir.types import ValueType
from hlotool.ir.variation import Variation
