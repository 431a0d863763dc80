"""A learner of your own: the cross-entropy method."""

import numpy as np
from rollyard.algorithms.evolution.core import Evolution
from rollyard.algorithms.evolution.settings import EvolutionSettings
from rollyard.tracking.settings import Count, Positive


class CrossEntropy(Evolution):
    def ask(self):
        return self.rng.normal(self.mean, self.settings.sigma, (self.size, len(self.mean)))

    def tell(self, members, fitness, progress):
        self.mean = members[np.argsort(-fitness)[: self.settings.elite]].mean(axis=0)


class CrossEntropySettings(EvolutionSettings):
    sigma: Positive = 0.5
    elite: Count = 4

    def learner(self):
        return CrossEntropy
