"""Integer algebra of axes, and the search over it."""

from hlotool.layout.digits import Digit, Order
from hlotool.layout.view import Shape, View
