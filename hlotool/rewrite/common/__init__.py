"""The pass type, and the analyses and helpers that passes of several subjects use."""

from hlotool.rewrite.common.chains import chain_before, replayed
from hlotool.rewrite.common.context import Context
from hlotool.rewrite.common.log import described, noun
from hlotool.rewrite.common.ops import is_1d_fft, is_linear, is_op, is_own_kernel, is_wide, is_zero, of_kind, peer_digit
from hlotool.rewrite.common.pass_type import helper, rewrite
from hlotool.rewrite.common.scaling import Product, Scale, as_scaled, products
from hlotool.rewrite.common.views import seen_through, step_of
