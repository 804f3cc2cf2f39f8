"""Every primitive: a record, as `record` describes, in the file of its kind.

Primitives are strict so that back ends stay small. Nothing is cast or broadcast implicitly, lengths and
indices are int64, and an index is in bounds and not negative unless the primitive is `check_index`. Whoever
emits an op has already emitted the checks that make it valid.
"""

from dy2static.ir.primitives.arrays import *  # noqa: F403
from dy2static.ir.primitives.control import *  # noqa: F403
from dy2static.ir.primitives.derivatives import *  # noqa: F403
from dy2static.ir.primitives.folds import *  # noqa: F403
from dy2static.ir.primitives.indexing import *  # noqa: F403
from dy2static.ir.primitives.lists import *  # noqa: F403
from dy2static.ir.primitives.views import *  # noqa: F403
