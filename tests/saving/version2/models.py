"""What the file in this folder was saved from. It is never written again: it stands for users' files."""

import numpy as np

from dy2static import nn
from tests.saving.version1.models import weights


class Coder(nn.Layer):
    """It has unused and tied parameters, and generators that both modes draw from."""

    def __init__(self):
        super().__init__()
        self.encoder, self.decoder, self.blocks = nn.Linear(3, 3), nn.Linear(3, 3), [nn.BatchNorm(3)]
        self.decoder.weight = self.encoder.weight
        self.decoder.bias.stop_gradient = True
        self.set_state_dict({name: weights(*part.shape) for name, part in self.state_dict().items()})
        self.noise, self.seeds = np.random.Generator(np.random.MT19937(5)), np.random.default_rng(7).spawn(2)[1]
        self.seeds.spawn(3)

    def forward(self, x):
        shift = self.noise.random() + self.seeds.spawn(1)[0].random()
        return self.encoder(x) * (2 if self.training else 1) + shift
