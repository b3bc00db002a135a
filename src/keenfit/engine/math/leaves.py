"""This module defines the operations with no arguments: numbers, and what is given at run time."""

from __future__ import annotations

import numpy as np

from keenfit.engine.ir.graph import ONE, ColumnName, TableValues
from keenfit.engine.ir.operation import Op, define
from keenfit.engine.ir.printing import UNNAMED_VARIABLE, Rank, Text, number

define(
    Op.CONST,
    arity=0,
    payload=float,
    reads_frame=True,
    value=lambda node, frame: np.float64(node.number),
    code=lambda at: at.literal(at.node.number),
    text=lambda node, args: Text(number(node.number), Rank.SIGN if node.number < 0 else Rank.ATOM),
)
define(
    Op.SYMBOL,
    arity=0,
    payload=str,
    reads_frame=True,
    value=lambda node, frame: np.asarray(frame.inputs[node.name], np.float64),
    text=lambda node, args: Text("x" if node.name == UNNAMED_VARIABLE else node.name),
)
define(
    Op.PARAMETER,
    arity=0,
    payload=int,
    reads_frame=True,
    value=lambda node, frame: np.asarray(frame.theta[node.index], np.float64),
    derivative=lambda d, node: ONE,
    code=lambda at: at.task.load_parameter(at.node.index),
    varies=lambda index: 1 << index,
    is_affine=lambda moving: True,
)
define(
    Op.SCALAR,
    arity=0,
    payload=str,
    reads_frame=True,
    value=lambda node, frame: np.asarray(frame.inputs[node.name], np.float64),
    code=lambda at: at.task.load_scalar(at.node.name),
)
define(Op.FIRST, arity=0, value=lambda: np.float64(1), code=lambda at: at.task.is_first_block())
# The code of an array gives its address; the loop along its axis loads the values.
define(
    Op.COLUMN,
    arity=0,
    payload=ColumnName,
    reads_frame=True,
    value=lambda node, frame: frame.along(node.column.axis, frame.inputs[node.column.name]),
    code=lambda at: at.task.locate_column(at.node.column),
    axes=lambda column, axes: frozenset([column.axis]),
)
define(
    Op.TABLE,
    arity=0,
    payload=TableValues,
    reads_frame=True,
    value=lambda node, frame: frame.along(node.table.axis, node.table.values),
    code=lambda at: at.library.array(at.node.table.values),
    axes=lambda table, axes: frozenset([table.axis]),
)
