"""Layers and losses. They are ordinary NumPy code, which runs eagerly or is staged like a user's."""

from dy2static.common import own_code
from dy2static.nn import functional
from dy2static.nn.activations import GELU, LeakyReLU, LogSoftmax, ReLU, Sigmoid, Silu, Softmax, Softplus, Tanh
from dy2static.nn.attention import MultiHeadAttention
from dy2static.nn.clipping import ClipGradByGlobalNorm
from dy2static.nn.containers import LayerList, Sequential
from dy2static.nn.layer import Layer
from dy2static.nn.layers import Conv1D, Conv2D, Dropout, Embedding, Flatten, Linear, LSTMCell
from dy2static.nn.losses import BCEWithLogitsLoss, CrossEntropyLoss, L1Loss, MSELoss, NLLLoss
from dy2static.nn.normalization import BatchNorm, LayerNorm
from dy2static.nn.pooling import AdaptiveAvgPool1D, AdaptiveAvgPool2D, AvgPool1D, AvgPool2D, MaxPool1D, MaxPool2D

own_code.stage_from_source(__name__)

__all__ = [
    "GELU",
    "AdaptiveAvgPool1D",
    "AdaptiveAvgPool2D",
    "AvgPool1D",
    "AvgPool2D",
    "BCEWithLogitsLoss",
    "BatchNorm",
    "ClipGradByGlobalNorm",
    "Conv1D",
    "Conv2D",
    "CrossEntropyLoss",
    "Dropout",
    "Embedding",
    "Flatten",
    "L1Loss",
    "LSTMCell",
    "Layer",
    "LayerList",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSoftmax",
    "MSELoss",
    "MaxPool1D",
    "MaxPool2D",
    "MultiHeadAttention",
    "NLLLoss",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Silu",
    "Softmax",
    "Softplus",
    "Tanh",
    "functional",
]
