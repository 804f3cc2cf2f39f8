"""What `rules.d2s` was saved from. It is never written again."""

import numpy as np

from dy2static import custom_vjp, stop_gradient


@custom_vjp
def rounded(x):
    return np.round(x)


rounded.defvjp(lambda x: (rounded(x), x), lambda x, g: (g * x,))


def function(x):
    return np.sum(rounded(x) * stop_gradient(x))
