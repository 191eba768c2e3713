"""The primitives that every operator is composed of. Each stands with all its rules."""

from .attention import Attention
from .autograd import BareFunction
from .base import Primitive, are_plain, is_eager
from .cat import GatherCat
from .extreme import Extreme
from .graph import GcnWeights, ListEdges, Route, SortEdges, edge_memory
from .join import Join
from .library import register
from .linear import Gather, Reduce, Sddmm
from .locate import Locate
from .map import OFFSETS, Map, count_edges, kind_of_end
from .product import Product
from .shortcuts import is_plain_gradient, plan_permute, plan_sum
from .softmax import LogSumExp, Softmax
from .sort import Sort, distinct, sparse_rows
from .tables import Bags, PoolBags, sparse_gradients
from .update import Update

__all__ = [
    "OFFSETS",
    "Attention",
    "Bags",
    "BareFunction",
    "Extreme",
    "Gather",
    "GatherCat",
    "GcnWeights",
    "Join",
    "ListEdges",
    "Locate",
    "LogSumExp",
    "Map",
    "PoolBags",
    "Primitive",
    "Product",
    "Reduce",
    "Route",
    "Sddmm",
    "Softmax",
    "Sort",
    "SortEdges",
    "Update",
    "are_plain",
    "count_edges",
    "distinct",
    "edge_memory",
    "is_eager",
    "is_plain_gradient",
    "kind_of_end",
    "plan_permute",
    "plan_sum",
    "register",
    "sparse_gradients",
    "sparse_rows",
]
